"""Recognise columns that are no predictors, rows that are no data, and text that is a slip."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxreg.cli.messages import quoted
from jaxreg.cli.reading.columns import FEW_LEVELS, WAYS_OUT
from jaxreg.cli.reading.sheet import Sheet, is_text, tidy

SAMPLE_LEVELS = 1000
_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.\d+")  # as pandas and R name a nameless column
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id|index|level_0|row ?names?|no\.?|#)|.*[a-z](Id|ID)")
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])(\d\d?|\w{3})\3\d{2,4})(?![\d.-])")
_MEASUREMENT = re.compile(r"[-+]?\d[\d.,]*\s?([^\d\s.,]+)")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|합계|총계|合計|合计|итого):?")


def total_label(sheet: Sheet) -> str | None:
    """Return the word that marks the last row, and no other, as a total."""
    for cells in filter(is_text, sheet.columns):
        label = cells[-1].as_py() or ""
        if _TOTAL.fullmatch(tidy(label)) and pc.sum(pc.equal(cells, label)).as_py() == 1:
            return label
    return None


def ends_in_sums(columns: Iterable[Any]) -> bool:
    """Tell whether the last row holds the sum of every column in which it has a number."""
    numbers = [
        values
        for values in columns
        if values.dtype == float and len(values) > FEW_LEVELS and not np.isnan(values[-1])
    ]
    return all(np.isclose(np.nansum(each[:-1]), each[-1], 1e-4, 0) for each in numbers) and any(
        np.all(abs(each[-1]) > 2 * np.abs(np.nan_to_num(each[:-1]))) for each in numbers
    )


def why_a_row_label(sheet: Sheet, place: int) -> str | None:
    """Say why a column only tells the rows apart, if it does."""
    name, cells = sheet.names[place], sheet.columns[place]
    if _INDEX.fullmatch(name) or name in sheet.indexes:
        return "a saved row index"
    if not _IDENTIFIER.fullmatch(name) or len(cells.unique()) < len(cells):
        return None
    has_fractions = pc.any(pc.match_substring_regex(cells.cast("string"), r"\d[.,]\d*[1-9]"))
    return None if has_fractions.as_py() else "an identifier, different in every row"


def _refuse_measurements(name: str, levels: Sequence[str]) -> None:
    units = Counter(found[1] for level in levels if (found := _MEASUREMENT.fullmatch(level)))
    if len(levels) > FEW_LEVELS and 2 * max(units.values(), default=0) > len(levels):
        unit = units.most_common(1)[0][0]
        example = next(level for level in levels if level.endswith(unit))
        raise ValueError(
            f"Column {quoted(name)} has the unit {quoted(unit)} beside its numbers, as in "
            f"{quoted(example)}. {WAYS_OUT}"
        )


def why_useless(name: str, values: Any) -> str | None:
    """Say why a typed column is no predictor, if it is none."""
    present = values[~pd.isna(values)]
    if len(present) == 0:
        return "no values"
    if 2 * len(present) < len(values):
        return "missing in more than half of the rows"
    if (present == present[0]).all():
        return "the same in every row"
    if values.dtype != object:
        return None
    levels = pd.unique(present)
    sample = list(map(tidy, levels[:SAMPLE_LEVELS]))
    _refuse_measurements(name, sample)
    if len(levels) > FEW_LEVELS and np.mean([bool(_DATE.match(each)) for each in sample]) >= 0.8:
        return "dates, which need turning into numbers or categories first"
    if len(levels) > max(len(present) / 2, FEW_LEVELS) or len(levels) == len(present) > 2:
        return "an identifier or free text, different in most rows"
    return None


def refuse_twin_levels(column: pd.Series) -> None:
    """Refuse levels such as "Male" and "male", which may or may not be one."""
    seen: dict[str, str] = {}
    for level in column.value_counts().index:
        key = unicodedata.normalize("NFKC", level).casefold().rstrip(". ")
        if (first := seen.setdefault(key, level)) != level:
            raise ValueError(
                f"Column {quoted(column.name)} has {quoted(level)} in row "
                f"{(column == level).idxmax()} and {quoted(first)} elsewhere. Spell them alike or, "
                "if they do differ, give the column to --categorical."
            )
