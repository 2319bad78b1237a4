"""Write CSV in which text stays text, and put results in place without losing anything."""

import codecs
import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import jaxreg

BATCH_CELLS, BATCH_ROWS = 2_000_000, 256
_FORMULA = r"^[\s\x00]*[-+=@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}]|^[\t\r]"
_SIGNED_NUMBER = r"^ *[-+][-$€£¥₩\d.,' \xa0\x{202f}]*([eE][-+]?\d+)?%? *$"
_SPECIAL = '[,";\t\r\n]'  # also what other locales' spreadsheets split at


def _as_fields(values: Any) -> pa.Array:
    """Return a column as CSV fields. An apostrophe keeps a spreadsheet from running a cell."""
    cells = values.cast(pa.string()).fill_null("")
    with suppress(pa.ArrowInvalid):
        if pc.all(pc.is_finite(values.cast(pa.float64()))).as_py():
            return cells  # plain numbers need nothing, and this is the quickest way to tell
    runs = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER)
    )
    cells = pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
    enclosed = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, _SPECIAL), enclosed, cells)


def csv_blocks(names: Sequence[str], columns: Sequence[Any]) -> Iterator[bytes]:
    """Yield a table as CSV in UTF-8. NaN is an empty cell, and a number keeps every digit."""
    yield (",".join(_as_fields(pa.array(names, pa.string())).to_pylist()) + "\n").encode()
    arrays = [
        each if isinstance(each, pa.ChunkedArray) else pa.array(each, from_pandas=True)
        for each in columns
    ]
    step = max(BATCH_CELLS // len(arrays), BATCH_ROWS)
    for start in range(0, len(arrays[0]), step):
        fields = [_as_fields(each.slice(start, step)) for each in arrays]
        yield ("\n".join(pc.binary_join_element_wise(*fields, ",").to_pylist()) + "\n").encode()


def format_csv(names: Sequence[str], columns: Sequence[Any]) -> bytes:
    """Return a CSV file's content. Excel needs a byte-order mark to show anything beyond ASCII."""
    blocks = list(csv_blocks(names, columns))
    mark = b"" if all(block.isascii() for block in blocks) else codecs.BOM_UTF8
    return b"".join([mark, *blocks])


def write_csv(file: Path, names: Sequence[str], columns: Sequence[Any]) -> None:
    """Replace `file` atomically."""
    jaxreg.write_atomically(file, format_csv(names, columns))


def check_outputs(outputs: Iterable[Path], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, outputs that cannot be written or that would replace an input."""
    for output in outputs:
        if output.exists() and any(each.exists() and output.samefile(each) for each in inputs):
            raise ValueError(f"The input {str(output)!r} would be overwritten. Change --out.")
        if output.exists() and not output.is_file():
            raise ValueError(f"The output {str(output)!r} is not an ordinary file. Change --out.")
        folder = next(each for each in output.absolute().parents if each.exists())
        if not folder.is_dir():
            raise ValueError(f"{str(folder)!r} is a file, where --out needs a folder.")
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a place for files, which move into `folder` once they have all been written."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".jaxreg-", dir=folder) as stage:
        yield Path(stage)
        for file in sorted(Path(stage).iterdir()):
            if (folder / file.name).exists():
                shutil.copymode(folder / file.name, file)
            file.replace(folder / file.name)
