"""Give a sheet's columns their types: by their look for a fit, or as a model knows them."""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxreg.cli.messages import counted, quoted
from jaxreg.cli.reading.numbers import Notation, Numbers
from jaxreg.cli.reading.sheet import Sheet, factorize, tidy

FEW_LEVELS = 10  # so few are never taken for identifiers, dates or measurements
THREADED_ROWS = 10_000
_TRUTHS = {"true": True, "false": False}
WAYS_OUT = "Mend the file, or give the column to --categorical or --drop."


class Words(NamedTuple):
    """A column of text. Each row points at a distinct cell, or past them all if it is empty."""

    cells: list[str]
    codes: np.ndarray  # (n,)

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> Words:
        """Find the distinct cells."""
        distinct, codes = factorize(column.cast(pa.string()))
        return cls(distinct.to_pylist(), codes)

    def spread(self, values: Sequence[Any]) -> np.ndarray:
        """Return each row's (n,) among `values`, which has one for each distinct cell."""
        return np.array([*values, None], object)[self.codes]


def _read_numbers(
    sheet: Sheet, places: Mapping[str, int], notation: Notation, categories: Collection[str] = ()
) -> dict[str, Numbers]:
    numeric = [sheet.columns[index] for name, index in places.items() if name not in categories]
    notation = notation.for_columns(numeric)

    def read(name: str, values: np.ndarray) -> Numbers:
        numbers = notation.read(sheet.columns[places[name]], name, sheet.rows)
        values[:] = numbers.values
        return numbers._replace(values=values)

    block = np.empty((len(places), len(sheet.rows)))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        each = pool.map if len(sheet.rows) > THREADED_ROWS else map
        return dict(zip(places, each(read, places, block), strict=True))


def as_frame(columns: Mapping[str, Any], rows: np.ndarray) -> pd.DataFrame:
    """Join columns. If they are all still the block that they were read into, nothing is copied."""
    bases: list[Any] = [getattr(values, "base", None) for values in columns.values()]
    if len(set(map(id, bases))) == 1 and np.shape(bases[0]) == (len(columns), len(rows)):
        return pd.DataFrame(bases[0].T, rows, list(columns), copy=False)
    return pd.DataFrame(dict(columns), rows, copy=False)


def describe_cell(sheet: Sheet, place: int, wrong: np.ndarray) -> str:
    """Describe the first of a column's cells that are marked as `wrong` (n,)."""
    row = int(wrong.argmax())
    return (
        f"Column {quoted(sheet.names[place])} has {quoted(str(sheet.columns[place][row]))} "
        f"in row {sheet.rows[row]}"
    )


def _only_numbers(sheet: Sheet, place: int, numbers: Numbers, remedy: str) -> np.ndarray:
    """Return a column's numbers, if it holds nothing else."""
    if numbers.unread is not None and (count := int(numbers.unread.sum())):
        others = f", nor {'is' if count == 2 else 'are'} {counted(count - 1, 'other cell')}"
        is_wordy = sum(map(str.isdigit, str(sheet.columns[place][0]))) < 2
        if count == 1 and numbers.unread[0] and is_wordy and len(sheet.rows) > FEW_LEVELS:
            remedy = f"If that row holds units or a second header, delete it. {remedy}"
        raise ValueError(
            f"{describe_cell(sheet, place, numbers.unread)}, which is not a number"
            f"{others * (count > 1)}. {remedy}"
        )
    if (infinite := np.isinf(numbers.values)).any():
        raise ValueError(
            f"{describe_cell(sheet, place, infinite)}, which is infinite. Mend or clear it."
        )
    return numbers.values


def _looks_numeric(cells: pa.ChunkedArray, numbers: Numbers) -> bool:
    """Tell whether numbers are at least half of the cells, or most of the distinct ones."""
    if numbers.unread is None or not numbers.unread.any():
        return True
    read = numbers.values[~np.isnan(numbers.values)]
    if len(read) == 0 or len(read) >= numbers.unread.sum():
        return len(read) > 0
    return len(np.unique(read)) > len(cells.filter(numbers.unread).unique())


def _as_truths(words: Words, missing: Collection[str]) -> Any:
    """Return a column of TRUE and FALSE as booleans, and any other as None."""
    cells = [cell.strip() for cell in words.cells]
    if not all(cell in missing or cell.lower() in _TRUTHS for cell in cells):
        return None
    return pd.array(words.spread([_TRUTHS.get(cell.lower()) for cell in cells]), "boolean")


def _levels(words: Words, missing: frozenset[str]) -> list[str | None]:
    """Return each distinct cell's level, which is the commonest of its padded spellings."""
    keys = list(map(tidy, words.cells))
    # Rare padding is kept, as in "WD " beside "COD", so that the model also suits pandas' reading.
    all_padded = all(cell != cell.strip() for cell in words.cells)
    counts = np.bincount(words.codes, minlength=len(keys))[: len(keys)]
    spellings = {
        keys[k]: keys[k] + words.cells[k][len(words.cells[k].rstrip(" ")) :] * (not all_padded)
        for k in np.lexsort((-np.array(list(map(len, words.cells))), counts)).tolist()
    }
    return [None if key in missing else spellings[key] for key in keys]


def _missing_in(words: Words, notation: Notation, in_numbers: frozenset[str]) -> frozenset[str]:
    """Return what stands for a missing value in a column of text."""
    others = (cell for cell in map(tidy, words.cells) if cell not in notation.missing)
    if notation.missing_numbers and all(re.fullmatch("[A-Z]{2}", cell) for cell in others):
        return notation.missing - {"NA"} | in_numbers  # Namibia, or North America
    return notation.missing | in_numbers


def _as_category(words: Words, numbers: Numbers, missing: frozenset[str]) -> pd.Categorical:
    """Return a declared category. Codes are numbers where they can be, so that 1 matches 1.0."""
    levels, values = _levels(words, missing), numbers.values[~np.isnan(numbers.values)]
    if len(np.unique(values)) == len(set(levels) - {None}):
        return pd.Categorical(pd.Series(numbers.values).convert_dtypes())
    return pd.Categorical(words.spread(levels))


def _reorder_levels(category: pd.Categorical, words: Words, order: Sequence[str]) -> pd.Categorical:
    """Put the levels of `category` in the `order` that the file declares for its cells."""
    ranks = {cell: rank for rank, cell in enumerate(order)}
    row_ranks = pd.Series(words.spread([ranks[cell] for cell in words.cells]), dtype=float)
    level_ranks = row_ranks.groupby(category.codes).min().drop(-1, errors="ignore")
    return category.set_categories(category.categories[level_ranks.sort_values().index])


def infer_columns(
    sheet: Sheet, places: Mapping[str, int], categories: Collection[str], notation: Notation
) -> dict[str, Any]:
    """Return each column at `places` as floats, booleans, text or, if declared so, a category."""
    numbers, columns = _read_numbers(sheet, places, notation, categories), dict.fromkeys(places)
    for name, place in places.items():
        if name not in categories and _looks_numeric(sheet.columns[place], numbers[name]):
            columns[name] = _only_numbers(sheet, place, numbers[name], WAYS_OUT)
    texts = [name for name, values in columns.items() if values is None]
    holed = (numbers[name] for name in places.keys() - texts if numbers[name].holes)
    in_numbers = frozenset().union(*(one.holes for one in holed if not np.isnan(one.values).all()))
    for name in texts:
        words = Words.of(sheet.columns[places[name]])
        missing = _missing_in(words, notation, in_numbers)
        if name in categories:
            columns[name] = _as_category(words, numbers[name], missing)
            if name in sheet.level_orders:
                columns[name] = _reorder_levels(columns[name], words, sheet.level_orders[name])
        elif (truths := _as_truths(words, missing)) is not None:
            columns[name] = truths
        else:
            columns[name] = words.spread(_levels(words, missing))
    return columns


def _known_words(
    words: Words, levels: Sequence[Any], missing: frozenset[str]
) -> tuple[np.ndarray, np.ndarray]:
    known = {tidy(str(level)): level for level in levels} | {level: level for level in levels}
    found = [known.get(cell, known.get(tidy(cell))) for cell in words.cells]
    new = [
        level is None and tidy(cell) not in missing
        for cell, level in zip(words.cells, found, strict=True)
    ]
    return words.spread(found), words.spread(new).astype(bool)


def known_columns(
    sheet: Sheet, model: Any, notation: Notation
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read a model's inputs. A new level is missing, and each category's (n,) are also returned."""
    inputs, features = model.inputs, set(model.feature_names)
    places, missing = sheet.find(inputs), notation.missing | notation.missing_numbers
    texts = {name for name, levels in inputs.items() if str in map(type, levels or ())}
    numbers = _read_numbers(sheet, {n: j for n, j in places.items() if n not in texts}, notation)
    columns, new = {}, {}
    for name, levels in inputs.items():
        cells = sheet.columns[places[name]]
        if name in texts:
            columns[name], new[name] = _known_words(Words.of(cells), levels, missing)
            continue
        read = numbers[name]
        if not _looks_numeric(cells, read):
            words = Words.of(cells)
            if (truths := _as_truths(words, missing)) is not None:
                columns[name] = truths
                continue
            if levels is None and name not in features and np.isnan(read.values).all():
                columns[name] = words.spread(_levels(words, notation.missing))  # as in I(a == "b")
                continue
        values = _only_numbers(sheet, places[name], read, "Mend or clear it.")
        if levels is not None:
            new[name] = ~np.isnan(values) & ~np.isin(values, levels)
            values = np.where(new[name], np.nan, values)
        columns[name] = values
    return columns, new
