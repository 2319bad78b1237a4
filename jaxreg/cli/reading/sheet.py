"""A file's table before its columns have types, and where its header is."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from mmap import mmap
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxreg.cli.messages import nearest, quoted

Content = bytes | mmap

MOST_BYTES, MOST_COLUMNS, MOST_CELLS = 8 * 2**30, 200_000, 1_000_000_000
SAMPLE_ROWS = 200  # from which the layout and the notation of numbers are judged
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,eE+-]*\s*")


def check_size(what: str, size: int, most: int, unit: str) -> None:
    """Refuse a file that is past a limit."""
    if size > most:
        raise ValueError(f"{what} {size:,} {unit}, and the limit is {most:,}.")


def tidy(text: str) -> str:
    """Return text without padding, and with each accent in one character."""
    return unicodedata.normalize("NFC", text.strip("\0").strip())


def normalize_name(name: str) -> str:
    """Return a column's name without padding or line breaks."""
    return " ".join(tidy(name).splitlines())


def is_text(cells: pa.ChunkedArray) -> bool:
    """Tell text from cells that the file itself stores as numbers."""
    return pa.types.is_string(cells.type)


def factorize(cells: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct cells, and each row's position (n,) among them; past them if empty."""
    distinct = cells.unique().drop_null()
    return distinct, pc.index_in(cells, distinct).fill_null(len(distinct)).to_numpy()


@dataclass(frozen=True)
class Sheet:
    """Columns of text or numbers, in which an empty cell is null."""

    names: list[str]  # "" where the header is blank
    columns: list[pa.ChunkedArray]
    rows: np.ndarray  # (n,) each row's number, as a spreadsheet shows it
    delimiter: str | None = None
    indexes: frozenset[str] = frozenset()  # the columns that the file marks as a pandas index
    categories: frozenset[str] = frozenset()  # and as categories
    level_orders: dict[str, list[str]] = field(default_factory=dict)  # where they are declared
    remarks: list[str] = field(default_factory=list)  # the choices that were made in reading it

    def take(self, wanted: np.ndarray) -> Self:
        """Return the rows that are marked in `wanted` (n,)."""
        if wanted.all():
            return self
        mask = pa.array(wanted)
        columns = [cells.filter(mask) for cells in self.columns]
        return replace(self, columns=columns, rows=self.rows[wanted])

    def filled(self) -> np.ndarray:
        """Tell which rows (n,) have anything in them."""
        if any(cells.null_count == 0 for cells in self.columns):
            return np.ones(len(self.rows), bool)
        return reduce(pc.or_, (cells.is_valid() for cells in self.columns)).to_numpy()

    def find(self, wanted: Iterable[str]) -> dict[str, int]:
        """Return the places of columns. Letter case counts only where it tells columns apart."""
        wanted, counts = list(wanted), Counter(self.names)
        places = {name: place for place, name in enumerate(self.names) if name}
        by_case: dict[str, list[str]] = {}
        for name in places.keys() - set(map(tidy, wanted)):
            by_case.setdefault(name.casefold(), []).append(name)
        found = {}
        for name in wanted:
            matches = [tidy(name)] if tidy(name) in places else by_case.get(tidy(name).casefold())
            if not matches or len(matches) > 1:
                raise ValueError(
                    f"The file has no column {quoted(name)}. {nearest(name, places, 'names')}"
                    + self._header_hint()
                )
            if counts[matches[0]] > 1:
                raise ValueError(
                    f"The file has {counts[matches[0]]} columns named {quoted(name)}. Rename them."
                )
            found[name] = places[matches[0]]
        return found

    def _header_hint(self) -> str:
        if len(self.names) == 1 and self.delimiter:
            return " Fields must be separated by commas, semicolons, tabs or bars."
        if 2 * sum(not any(map(str.isalpha, name)) for name in self.names) >= len(self.names):
            return " The table needs a row of names; --header-row says which row that is."
        return ""


def find_header(rows: Sequence[Sequence[str]], header_row: int | None) -> int:
    """Return the position of the first row that spans most of the table; titles do not."""
    if header_row is not None:
        if header_row > len(rows):
            raise ValueError(f"--header-row is {header_row}, but the file has {len(rows)} rows.")
        return header_row - 1
    filled = [{place for place, cell in enumerate(row) if cell.strip()} for row in rows]
    if not (used := set().union(*filled)):
        raise ValueError("The file is empty.")
    # The first column proves nothing: titles stand there, and a saved index has no name.
    first = {min(used)} if len(used) > 1 else set()
    widest = max(len(places - first) for places in filled)
    wide = [k for k, places in enumerate(filled) if 2 * len(places - first) > widest]
    return next((k for k in wide if not _is_title(rows[k], rows[k + 1 :])), wide[0])


def _is_title(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Tell a row that is shorter than, or set apart from, a row of words above numbers."""
    filled = (each for each in below if "".join(each).strip())
    if (following := next(filled, None)) is None:
        return False
    if following is below[0] and len(row) >= len(following):
        return False
    has_number = (any(map(_NUMBER.fullmatch, each)) for each in chain([following], filled))
    return not next(has_number) and next(has_number, False)
