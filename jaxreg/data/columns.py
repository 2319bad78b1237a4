"""Decide whether a column is numbers or a category, and find or apply its levels."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import pandas
lazy import pyarrow
lazy from pandas.api.types import infer_dtype

from jaxreg.data.values import as_real, not_finite
from jaxreg.errors import listing

# Text is a category up to this many levels, and a declared category up to the second number.
MOST_TEXT_LEVELS, MOST_LEVELS = 1000, 10_000
FEW_LEVELS = 10  # so few are never taken for identifiers, dates or numbers
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIMES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"}
_DATE_TEXT = re.compile(
    r"\s*(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])(\d\d?|\w{3})\3\d{2,4})(?![\d.-])"
)
_NUMBER_TEXT = re.compile(r"\s*[-+$€£]?\s?[\d.,]*\d([eE][-+]?\d+)?\s?%?\s*")
_DECLARE = 'If it really is a category, declare that with .astype("category") or C().'


def _date_error(what: str) -> ValueError:
    return ValueError(
        f"{what} holds dates or times. Turn it into numbers or categories first, such as the days "
        "since some start, the month or the weekday, or leave it out."
    )


def is_category(column: Any, what: str) -> bool:
    """Tell text and categories from numbers and booleans. Anything else is an error."""
    if column.dtype.kind in "biuf":
        return False
    if (kind := infer_dtype(column)) == "unknown-array":
        kind = infer_dtype(column.astype(object))
    if kind in _TIMES:
        raise _date_error(what)
    if kind not in (*_NUMBERS, "string", "categorical"):
        examples = list({type(value): value for value in column.dropna()[::-1]}.values())
        if not any(isinstance(value, str) for value in examples):
            return False  # `as_real` takes any mix of numbers, and names what is none
        raise ValueError(f"{what} mixes text with other values, such as {listing(examples)}.")
    return kind not in _NUMBERS


def as_numbers(column: Any, what: str) -> np.ndarray:
    """Return a column as finite floats (n,)."""
    values = as_real(column, what).astype(float, copy=False)
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        raise not_finite(what, values[row], row, column.index)
    return values


def plain_level(level: Any) -> str | int | float:
    """Return a level in a type that can be saved; an interval, say, becomes its text."""
    level = level.item() if isinstance(level, np.number | np.bool_ | np.str_) else level
    if isinstance(level, float):  # a hole elsewhere in the column may have turned 1 into 1.0
        return int(level) if level.is_integer() else level if np.isfinite(level) else str(level)
    return level if isinstance(level, str | int) else str(level)


def _factorize(column: Any, what: str) -> tuple[np.ndarray, list]:
    """Return each row's position among the levels that occur, in sorted or declared order."""
    values = column
    if getattr(getattr(column.dtype, "pyarrow_dtype", None), "ordered", False):
        values = pyarrow.array(column).to_pandas()  # pandas sorts an Arrow dictionary by value
    codes, levels = pandas.factorize(values, sort=True)
    if (codes < 0).any():
        raise not_finite(what, np.nan, int(codes.argmin()), column.index)
    return codes, [plain_level(level) for level in levels.tolist()]


def _refuse_lookalikes(levels: list, what: str) -> None:
    """Refuse text that is really dates or numbers."""
    if sum(bool(_DATE_TEXT.match(level)) for level in levels) >= 0.8 * len(levels):
        raise _date_error(what)
    others = [level for level in levels if not _NUMBER_TEXT.fullmatch(level)]
    if len(others) <= 0.2 * len(levels):
        odd = f", apart from {listing(others, 3)}" if others else f", such as {levels[-1]!r}"
        raise ValueError(f"{what} holds numbers as text{odd}. Convert it to numbers. {_DECLARE}")


def find_levels(column: Any, what: str, declared: bool) -> list:
    """Return the levels of a category, which the caller may have `declared` to be one."""
    levels, n = _factorize(column, what)[1], len(column)
    declared = declared or column.dtype.name == "category"
    if not declared and len(levels) > FEW_LEVELS:
        _refuse_lookalikes(levels, what)
    found = f"{what} has {len(levels):,} different values in {n:,} rows"
    if len(levels) > max(n / 2, MOST_TEXT_LEVELS if declared else FEW_LEVELS):
        way_out = f" {_DECLARE}" * (len(levels) <= MOST_TEXT_LEVELS)
        raise ValueError(f"{found}, so it looks like an identifier. Leave it out.{way_out}")
    if len(levels) > (most := MOST_LEVELS if declared else MOST_TEXT_LEVELS):
        way_out = f" {_DECLARE}" * (len(levels) <= MOST_LEVELS)
        raise ValueError(
            f"{found}, and the limit is {most:,} levels. Merge rare ones, or leave it out.{way_out}"
        )
    return levels


def level_codes(column: Any, levels: Sequence, what: str) -> np.ndarray:
    """Return each row's position (n,) among frozen `levels`."""
    codes, found = _factorize(column, what)
    places = {level: place for place, level in enumerate(levels)}
    if new := [level for level in found if level not in places]:
        raise ValueError(
            f"{what} has the level(s) {listing(new)}, which the model does not know. Its levels "
            f"are {listing(levels)}. Recode those rows, or fit on data that has them."
        )
    return np.array([places[level] for level in found], int)[codes]
