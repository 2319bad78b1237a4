"""Open a table of any supported kind, which its first bytes tell."""

import gzip
import io
import mmap
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxreg.cli.messages import tell
from jaxreg.cli.reading.delimited import read_delimited
from jaxreg.cli.reading.sheet import MOST_BYTES, Content, Sheet, check_size, normalize_name
from jaxreg.cli.settings import Source
lazy from jaxreg.cli.reading.parquet import read_parquet
lazy from jaxreg.cli.reading.workbook import read_workbook

# No table expands so many times, so that is known to be wrong long before `MOST_BYTES`.
MOST_EXPANSION, ALWAYS_EXPANDED_BYTES = 500, 2**28
MAPPED_BYTES = 2**22  # a larger file is not copied into memory
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def _expand(content: Content) -> bytes:
    most = min(MOST_BYTES, max(ALWAYS_EXPANDED_BYTES, MOST_EXPANSION * len(content)))
    expanded = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while expanded.write(stream.read(2**24)):
                if expanded.tell() > most:
                    raise ValueError(f"The file expands past its limit of {most:,} bytes.")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"The gzip file is damaged or cut short: {error}.") from error
    return expanded.getvalue()


def _content(file: Path) -> Content:
    check_size("The file has", size := file.stat().st_size, MOST_BYTES, "bytes")
    with file.open("rb") as stream:
        if size < MAPPED_BYTES:
            return stream.read()
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _read_any(source: Source, verbatim: bool) -> Sheet:
    content = _content(source.data)
    if content[:2] == b"\x1f\x8b":
        content = _expand(content)
    if content[:4] in _WORKBOOKS:
        return read_workbook(bytes(content), source)
    if content[:5] == b"PAR1\x15":
        return read_parquet(content)
    return read_delimited(content, source, verbatim)


def read_sheet(source: Source, verbatim: bool) -> Sheet:
    """Return a file's table without its margins. If `verbatim`, typed numbers stay text."""
    tell(f"Reading {source.data}")
    sheet = _read_any(source, verbatim)
    for remark in sheet.remarks:
        tell(remark)
    names = list(map(normalize_name, sheet.names))
    used = [j for j, cells in enumerate(sheet.columns) if names[j] or cells.null_count < len(cells)]
    if not used:
        raise ValueError("The file is empty.")
    sheet = replace(sheet, names=[names[j] for j in used], columns=[sheet.columns[j] for j in used])
    if len(used) == 1:
        return sheet  # here an empty row is a missing value
    return sheet.take(np.logical_or.accumulate(sheet.filled()[::-1])[::-1])
