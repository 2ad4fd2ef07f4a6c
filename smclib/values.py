"""The types of settings. Each takes a value as people type it: 40%, 0,9 or Same-Step."""

import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _number(value: Any) -> Any:
    """Accept 40% and 0,9. Any other comma might be a decimal mark, a thousands mark or a list."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if not isinstance(value, str):
        return value
    text = re.sub(r"^0,(?=\d+\s*%?$)", "0.", value.strip())
    if "," in text:
        raise ValueError("the comma is ambiguous; write 1.5 for a decimal, 1500 for thousands or [1, 5] for a list")
    return float(text[:-1] + "e-2") if re.fullmatch(r"[\d.]+%", text := text.replace(" %", "%")) else text


def _whole(value: Any) -> Any:
    if isinstance(value, str) and re.search("[,%]", value):
        raise ValueError("should be a whole number with no comma or percent sign; write [0, 1] for a list")
    return _number(value)


def _epochs(value: Any) -> Any:
    if isinstance(value, str) and "%" in value:
        raise ValueError("should be a number of epochs, not a percentage")
    return value


def _word(value: Any) -> Any:
    return re.sub("[- ]", "_", value.strip().lower()) if isinstance(value, str) else value


def as_literal(value: Any) -> Any:
    """An option may have no type of its own, so text that spells a number or a truth value becomes one."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return int(value)
    with suppress(ValueError):
        return float(_number(value))
    return {"true": True, "false": False}.get(value.lower(), value)


Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_whole)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
BelowOne = Annotated[Real, Field(ge=0, lt=1)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Epochs = Annotated[NonNegative, BeforeValidator(_epochs)]
Option = Annotated[bool | int | float | str, BeforeValidator(as_literal)]
Word = BeforeValidator(_word)
