"""CSV and its kin."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv

from jaxreg.cli.messages import counted, quoted
from jaxreg.cli.reading.sheet import (
    MOST_COLUMNS,
    SAMPLE_ROWS,
    Content,
    Sheet,
    check_size,
    find_header,
)
from jaxreg.cli.settings import Source

DELIMITERS = "\t;|,"  # the comma loses ties, since it is also found inside numbers
SAMPLE_BYTES, FEWEST_SAMPLE_ROWS = 2**20, 12
BLOCK_BYTES, BLOCK_ROWS = 2**22, 256
_PLAIN = re.compile(r"(-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?)?")
_NOT_THOUSANDS = re.compile(r"\.(?!\d{3}$)|^-?0\.")


class Layout(NamedTuple):
    """Where the table is in the text."""

    delimiter: str
    names: list[str]
    header_row: int
    start: int  # the first byte after the header
    longest_line: int  # in the sample
    spaced: bool  # a space follows the delimiter
    sample: list[list[str]]  # the first rows below the header


def _transcode_to_utf8(content: bytes, encoding: str | None) -> tuple[bytes, str]:
    """Return the text as UTF-8, and its original encoding, which chardet detects by default."""
    if encoding is None:
        options: dict[str, Any] = {"prefer_superset": True, "no_match_encoding": None}
        encoding = chardet.detect(content, max_bytes=len(content) + 1, **options)["encoding"]
    if encoding is None:
        raise ValueError(
            "The file is not CSV, Parquet or a workbook, or its encoding is unusual. Name that "
            "with --encoding, or save the file as CSV in UTF-8."
        )
    try:
        return content.decode(encoding).encode(), encoding
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            f"The file cannot be decoded as {encoding}: {error}. Set --encoding to its encoding."
        ) from error


def _from(text: Content, start: int) -> pa.BufferReader:
    return pa.BufferReader(pa.py_buffer(text)[start:])


def _lines(text: Content, start: int) -> Iterator[str]:
    return io.TextIOWrapper(_from(text, start), "utf-8", newline="")


def _sample(text: Content, start: int, skipped: int) -> list[str]:
    lines, size = [], 0
    for line in _lines(text, start):
        lines.append(line)
        size += len(line)
        if len(lines) - skipped >= (FEWEST_SAMPLE_ROWS if size > SAMPLE_BYTES else SAMPLE_ROWS):
            break
    return lines


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """Return how many rows have the commonest number of fields, and that number."""
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _find_delimiter(lines: list[str]) -> str:
    def agreeing(delimiter: str) -> int:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return _usual_width([row for row in rows if len(row) > 1])[0]

    counts = {delimiter: agreeing(delimiter) for delimiter in DELIMITERS}
    if not any(counts.values()):
        return ","
    if "," not in lines[0] and all(re.fullmatch(r"-?[\d.]+,\d+\s*|[^,;|\t]*", x) for x in lines):
        return ";"  # one column, with decimal commas
    return max(counts, key=counts.__getitem__)


def _find_layout(text: Content, header_row: int | None) -> Layout:
    start = 3 * (text[:3] == codecs.BOM_UTF8)
    lines = _sample(text, start, header_row or 0)
    delimiter = _find_delimiter(lines[(header_row or 1) - 1 :])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    records = [(row, reader.line_num) for row in reader]
    rows = [row for row, _ in records]
    header = find_header(rows, header_row)
    names, below = rows[header], [row for row in rows[header + 1 :] if row]
    check_size("The file has", len(names), MOST_COLUMNS, "columns")
    if len(names) > 1 and below and all(len(row) == len(names) + 1 for row in below):
        if not any(row[-1].strip() for row in below):
            names = [*names, ""]
        elif len({row[0] for row in below}) == len(below):
            names = ["", *names]  # R writes no field above its row names
    start += len("".join(lines[: records[header][1]]).encode())
    spaced = any(f'{delimiter} "' in line for line in lines)
    return Layout(delimiter, names, header + 1, start, max(map(len, lines)), spaced, below)


def _parse(
    text: Content, start: int, layout: Layout, numeric: Collection[int] = ()
) -> list[pa.ChunkedArray]:
    keys = list(map(str, range(len(layout.names))))
    if start == len(text):
        return [pa.chunked_array([], pa.string()) for _ in keys]
    block = min(max(BLOCK_BYTES, BLOCK_ROWS * layout.longest_line), 2**30)
    return pyarrow.csv.read_csv(
        _from(text, start),
        pyarrow.csv.ReadOptions(column_names=keys, block_size=block),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter, newlines_in_values=text.find(b'"', start) >= 0
        ),
        pyarrow.csv.ConvertOptions(
            column_types={key: "double" if int(key) in numeric else "string" for key in keys},
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    ).columns


def _straighten(text: Content, layout: Layout) -> tuple[bytes, np.ndarray]:
    """Rewrite the rows one by one, and number them. This finds the row in which a fault is."""
    width, number, numbers = len(layout.names), layout.header_row, []
    named = max((place + 1 for place, name in enumerate(layout.names) if name), default=0)
    lines, out = _lines(text, layout.start), io.StringIO()
    writer, blanks = csv.writer(out, delimiter=layout.delimiter), []
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            number += 1
            if row != [""] and len(row) < 2 and not "".join(row).strip():
                blanks.append(number)
                continue
            if width == 1:  # a blank line is then an empty cell
                writer.writerows([[""]] * len(blanks))
                numbers += blanks
                blanks.clear()
            elif len(row) != width and not "".join(row).strip():
                continue
            if len(row) < named or "".join(row[width:]).strip():
                raise ValueError(
                    f"Row {number} has {counted(len(row), 'field')}, but the header in row "
                    f"{layout.header_row} has {width}: {quoted(layout.delimiter.join(row))}. Mend "
                    f"or delete it; a value that holds {layout.delimiter!r} needs quotes."
                )
            writer.writerow(row[:width] + [""] * (width - len(row)))
            numbers.append(number)
    except csv.Error as error:
        raise ValueError(
            f"Row {number + 1} has a quotation mark that is stray or never closed ({error})."
        ) from error
    return out.getvalue().encode(), np.array(numbers, int)


def _count_lines(text: Content, start: int) -> int:
    """Count the lines, less any blank ones at the end."""
    tail = text[max(start, len(text) - SAMPLE_BYTES) :]
    body = np.frombuffer(text, np.uint8)[start : len(text) - len(tail) + len(tail.rstrip(b"\r\n"))]
    blocks = np.array_split(body, len(body) // SAMPLE_BYTES + 1)
    return 1 + sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks)


def _fractions(layout: Layout) -> set[int]:
    """Return the columns whose first cells are plain numbers, and show a decimal point."""
    return {
        place
        for place, cells in enumerate(zip(*layout.sample, strict=False))
        if all(map(_PLAIN.fullmatch, cells)) and any(map(_NOT_THOUSANDS.search, cells))
    }


def _read_rows(
    text: Content, layout: Layout, verbatim: bool
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    # Most of a large file's time goes on memory, which numbers need less of than their text.
    numeric = set() if verbatim or len(text) < BLOCK_BYTES else _fractions(layout)
    # Arrow is many times faster than `_straighten`, and is right if every line makes one row.
    attempts = [numeric, set()] if numeric else [numeric]
    for attempt in [] if layout.spaced else attempts:
        with suppress(pa.ArrowInvalid):
            columns = _parse(text, layout.start, layout, attempt)
            if len(columns[0]) != _count_lines(text, layout.start):
                break
            return columns, layout.header_row + 1 + np.arange(len(columns[0]))
    text, numbers = _straighten(text, layout)
    return _parse(text, 0, layout), numbers


def read_delimited(content: Content, source: Source, verbatim: bool) -> Sheet:
    """Read the cells as text. Unless they are wanted `verbatim`, some may come as numbers."""
    csv.field_size_limit(2**31 - 1)
    text, encoding = _transcode_to_utf8(bytes(content), source.encoding)
    layout, remarks = _find_layout(text, source.header_row), []
    if source.encoding is None and not encoding.lower().startswith("utf") and not text.isascii():
        index = int(np.argmax(np.frombuffer(text, np.uint8) >= 0x80))
        word = re.findall(rb"\w*[\x80-\xff][\w\x80-\xff]*", text[max(index - 20, 0) : index + 200])
        remarks.append(
            f"Read the text as {codecs.lookup(encoding).name}, which gives "
            f"{quoted(word[0].decode(errors='ignore'))}; --encoding overrules that."
        )
    columns, rows = _read_rows(text, layout, verbatim or source.decimal == ",")
    return Sheet(layout.names, columns, rows, layout.delimiter, remarks=remarks)
