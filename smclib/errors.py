"""How the library speaks to its user."""

import difflib
import re
import sys
from collections.abc import Iterable
from functools import cache


class SMCError(ValueError):
    """A fault that the user can mend. The command line prints its message alone, with no traceback."""


class OutOfTime(SMCError):
    """The time that the command was given is up. Nothing went wrong, and the same command goes on from here."""


def unknown(kind: str, name: object, known: Iterable[str]) -> SMCError:
    """The error for a name that is not among `known`: it offers the nearest one, or lists them."""
    names = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean {names[nearest[0]]!r}?" if nearest else f"choose from {', '.join(names.values())}"
    return SMCError(f"unknown {kind} {name!r}; {hint}")


def printable(text: object) -> str:
    """A user's text with its control characters spelt out, so that none reaches the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def say(message: str) -> None:
    """Tell the user something. A command keeps standard output for results; a notebook shows standard error in red."""
    print(message, file=sys.stdout if in_notebook() else sys.stderr, flush=True)


say_once = cache(say)
