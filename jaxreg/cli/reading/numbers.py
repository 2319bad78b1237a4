"""Numbers as people write them, and the ways of saying that there is none."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxreg.cli.messages import quoted, tell
from jaxreg.cli.reading.sheet import SAMPLE_ROWS, Sheet, factorize, is_text
from jaxreg.cli.settings import Source

MISSING = frozenset(
    [
        *("NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "NaN", "nan", "NAN", "<NA>", "NaT"),
        *("NULL", "null", "Null", "\\N", "?", "."),
        *("#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
    ]
)
# Among text, these may well be levels.
MISSING_NUMBERS = frozenset(
    ["None", "none", "na", "Na", "nil", "missing", "Missing", "-", "--", "..", "\u2013", "\u2014"]
)
SAMPLE_CELLS = 20_000
_SYMBOLS = "[%$€£¥₩]"
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}([eE][-+]?\d+)?$"  # a fraction, or thousands
_NEGATIVE = r"^\x{2212}|^\((.+)\)$"  # a true minus sign, or an accountant's brackets
_AROUND = rf"^([-+]?){_SYMBOLS}[ \xa0]?|[ \xa0\x{{202f}}]?{_SYMBOLS}$"


class Numbers(NamedTuple):
    """A column, read as far as it holds numbers."""

    values: np.ndarray  # (n,) NaN where there is no number
    unread: np.ndarray | None = None  # (n,) marks the cells that hold something else
    holes: frozenset[str] = frozenset()  # the spellings of a missing value that it uses


def _cast(cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())  # the direct cast is not correctly rounded
    return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _with_mark(cells: pa.Array, mark: str) -> np.ndarray:
    """Read the cells that are numbers if `mark` is the decimal mark; the others give NaN."""
    group = rf"[{',' if mark == '.' else '.'} '\x{{2019}}\xa0\x{{202f}}]"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" * (mark == ".")
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+{lakhs})"
    pattern = rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    numbers = pc.if_else(pc.match_substring_regex(cells, pattern), cells, None)
    digits = pc.replace_substring_regex(numbers, rf"^\+|{group}", "")
    return _cast(pc.replace_substring(digits, mark, "."))


def _both_ways(cells: pa.Array) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """Read cells with each decimal mark, and count those that make sense with it alone."""
    signed = pc.replace_substring_regex(cells, _NEGATIVE, r"-\1")
    bare = pc.replace_substring_regex(signed, _AROUND, r"\1")
    point, comma = _with_mark(bare, "."), _with_mark(bare, ",")
    lead = np.isnan(comma).astype(int) - np.isnan(point)
    return {".": point, ",": comma}, {".": np.sum(lead > 0), ",": np.sum(lead < 0)}


def _apply_symbols(cells: pa.Array, values: np.ndarray) -> np.ndarray:
    """Divide percentages by 100. A cell in another unit than most gives NaN."""
    symbols = pc.replace_substring_regex(cells, f"[^{_SYMBOLS[1:]}", "").to_numpy(False)
    read = ~np.isnan(values) & (values != 0)
    if "%" not in symbols[read]:
        read &= symbols != ""  # a currency is often typed in some cells only
    if not read.any():
        return values
    kinds, counts = np.unique(symbols[read], return_counts=True)
    usual = kinds[counts.argmax()]
    return np.where(read & (symbols != usual), np.nan, values / (100 if usual == "%" else 1))


def _find_marks(columns: Sequence[pa.ChunkedArray], delimiter: str | None) -> frozenset[str]:
    """Return the decimal marks that the first rows of `columns` show unambiguously."""
    texts = [cells for cells in columns if is_text(cells)][:SAMPLE_CELLS]
    row_count = min(SAMPLE_ROWS, SAMPLE_CELLS // max(len(texts), 1))
    chunks = [chunk for cells in texts for chunk in cells.slice(0, row_count).chunks]
    sample = pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.string()).unique().drop_null())
    marks = {mark for mark, count in _both_ways(sample)[1].items() if count}
    if delimiter and not all(map(is_text, columns)):
        marks.add(".")  # the CSV parser converts only columns that show a decimal point
    return frozenset(marks)


def _has_match(cells: pa.ChunkedArray, substring: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, substring)).as_py())


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers and missing values.

    A column's decimal mark comes from --decimal, or else from its own cells, or else from the
    delimiter. Other columns never change a value: they can only make an ambiguous one an error.
    """

    decimal: str | None  # from --decimal
    delimiter: str | None
    missing: frozenset[str]
    missing_numbers: frozenset[str]  # further spellings, which count among numbers
    sentinels: tuple[float, ...]  # numbers that stand for a missing value
    file_marks: frozenset[str]  # the decimal marks in all columns
    used_marks: frozenset[str] = frozenset()  # those in the columns that are read as numbers

    @classmethod
    def of(cls, sheet: Sheet, source: Source) -> Self:
        """Return the notation for a sheet and the options in `source`."""
        missing, missing_numbers, sentinels = MISSING | {""}, MISSING_NUMBERS, np.empty(0)
        if source.na is not None:
            given = ["", *map(str.strip, source.na.split(","))]
            missing, missing_numbers = frozenset(given), frozenset()
            sentinels = _with_mark(pa.array(given), ".")
        marks = _find_marks(sheet.columns, sheet.delimiter)
        return cls(
            source.decimal, sheet.delimiter, missing, missing_numbers, tuple(sentinels), marks
        )

    def for_columns(self, columns: Sequence[pa.ChunkedArray]) -> Self:
        """Return the notation for a model that reads `columns` as numbers."""
        return replace(self, used_marks=_find_marks(columns, self.delimiter))

    def _get_default_mark(self, has_comma: bool) -> str | None:
        """Return the mark for a column of the likes of 1.500 or 1,500; None if that is an error."""
        conventional = "," if self.delimiter == ";" else "."
        if has_comma:
            return conventional if self.used_marks == {conventional} else None
        return "." if conventional == "." and "," not in self.used_marks else None

    def read(self, cells: pa.ChunkedArray, name: str, rows: np.ndarray) -> Numbers:
        """Read the column `name`, whose rows have the numbers `rows`."""
        read = self._from_text(cells, name, rows) if is_text(cells) else Numbers(_cast(cells))
        if not self.sentinels:
            return read
        is_hole = np.isin(read.values, self.sentinels)
        return read._replace(values=np.where(is_hole, np.nan, read.values))

    def _from_text(self, cells: pa.ChunkedArray, name: str, rows: np.ndarray) -> Numbers:
        # Each attempt reads more notations than the one before, and is slower.
        with suppress(pa.ArrowInvalid):
            return Numbers(self._plain(cells))
        cells = pc.utf8_trim_whitespace(cells)
        is_hole = pc.is_in(cells, pa.array(self.missing | self.missing_numbers))
        holes = frozenset(cells.filter(is_hole).unique().to_pylist())
        cells = pc.if_else(is_hole, None, cells)
        with suppress(pa.ArrowInvalid):
            return Numbers(self._plain(cells), None, holes)
        distinct, codes = factorize(cells)
        values = np.append(self._decorated(distinct, name, rows, codes), np.nan)[codes]
        return Numbers(values, np.isnan(values) & (codes < len(distinct)), holes)

    def _plain(self, cells: pa.ChunkedArray) -> np.ndarray:
        """Read digits with a decimal mark, which is quick. Anything else is invalid."""
        if self.decimal == "." or (self.decimal is None and self._allows_points_unchecked()):
            return _cast(cells)
        mark = self.decimal or ("," if _has_match(cells, ",") else ".")
        if mark == "," and _has_match(cells, "."):
            raise pa.ArrowInvalid("A point may separate thousands.")
        values = _cast(pc.replace_substring(cells, mark, "."))
        if self.decimal is None:
            marked = cells.filter(pc.match_substring(cells, mark))
            if pc.all(pc.match_substring_regex(marked, _AMBIGUOUS)).as_py() and len(marked):
                raise pa.ArrowInvalid("The mark may separate thousands.")
        return values

    def _allows_points_unchecked(self) -> bool:
        return self.delimiter != ";" and "," not in self.file_marks | self.used_marks

    def _decorated(
        self, distinct: pa.Array, name: str, rows: np.ndarray, codes: np.ndarray
    ) -> np.ndarray:
        """Read the `distinct` cells of a column, allowing for thousands, currencies and percent."""
        readings, votes = _both_ways(distinct)
        mark = self.decimal
        if mark is None and votes["."] != votes[","]:
            mark = max(votes, key=votes.__getitem__)
        is_ambiguous = np.abs(readings["."] - readings[","]) > 0
        if mark is None and is_ambiguous.any():
            first = int(is_ambiguous.argmax())
            description = (
                f"Column {quoted(name)} has {quoted(distinct[first].as_py())} in row "
                f"{rows[np.argmax(codes == first)]}, which is"
            )
            mark = self._get_default_mark(_has_match(distinct.filter(is_ambiguous), ","))
            if mark is None:
                raise ValueError(
                    f"{description} {readings['.'][first]:g} or {readings[','][first]:g}. "
                    "Give the decimal mark: --decimal . or --decimal ,"
                )
            if self.file_marks - {mark}:
                tell(
                    f"{description} read as {readings[mark][first]:g}, although an unused column "
                    "has another decimal mark; --decimal overrules that."
                )
        return _apply_symbols(distinct, readings[mark or ("," if self.delimiter == ";" else ".")])
