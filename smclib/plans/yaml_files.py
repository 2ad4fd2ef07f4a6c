"""Reading YAML as people type it. Every value stays text until the field that takes it says what it is."""

import re
from pathlib import Path
from typing import Any

import yaml

from smclib.errors import SMCError

MAX_BYTES = 2**20


class _Loader(yaml.BaseLoader):
    """Builds only strings, lists and mappings, so no file can run code; and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse(text: str, source: object) -> Any:
    text = text.replace("\u00a0", " ")  # as pasted from a web page
    indents = "".join(re.findall(r"^[ \t]+(?=[^\s#])", text, re.MULTILINE))
    if "\t" in indents and " " in indents:
        raise SMCError(f"{source}: it is indented with both tabs and spaces, so its nesting is ambiguous")
    try:
        return yaml.load(text.expandtabs(2), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise SMCError(f"{source}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise SMCError(f"{source}: {str(error).splitlines()[0]}") from None


def read(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise SMCError(f"{path} is past the limit of 1 MiB for a YAML file")
    try:
        return parse(path.read_text("utf-8-sig"), path)
    except UnicodeDecodeError:
        raise SMCError(f"{path} is not UTF-8 text; save it as UTF-8") from None
