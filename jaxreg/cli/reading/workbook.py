"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from jaxreg.cli.messages import nearest, quoted, some
from jaxreg.cli.reading.markup import Archive, SheetMarkup
from jaxreg.cli.reading.sheet import SAMPLE_ROWS, Sheet, find_header
from jaxreg.cli.settings import Source


class _LoadedSheet(NamedTuple):
    cells: Any  # a CalamineSheet
    markup: SheetMarkup


def _load_sheet(book: CalamineWorkbook, archive: Archive | None, name: str) -> _LoadedSheet:
    markup = SheetMarkup() if archive is None else archive.scan_sheet(name)
    if markup.merged_ranges is not None:
        return _LoadedSheet(book.get_sheet_by_name(name, load_merged_cells=False), markup)
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    return _LoadedSheet(sheet, markup._replace(merged_ranges=sheet.merged_cell_ranges))


def _choose_sheet(
    book: CalamineWorkbook, archive: Archive | None, name: str | None
) -> _LoadedSheet:
    """Return the sheet `name`, or the first visible one that has more than a column of notes."""
    if name is not None:
        if name not in book.sheet_names:
            hint = nearest(name, book.sheet_names, "sheets")
            raise ValueError(f"The workbook has no sheet {quoted(name)}. {hint}")
        return _load_sheet(book, archive, name)
    candidates = []
    for each in book.sheets_metadata:
        if (each.typ, each.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible):
            candidates.append(loaded := _load_sheet(book, archive, each.name))
            if loaded.cells.width > 1 and loaded.cells.height > 1:
                return loaded
    if not candidates:
        raise ValueError("The workbook has no visible sheet of cells. Name one with --sheet.")
    return max(candidates, key=lambda loaded: loaded.cells.height)


def _as_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _as_column(cells: Sequence[Any]) -> pa.ChunkedArray:
    if {type(cell) for cell in cells if cell != ""} <= {float, int}:
        return pa.chunked_array([[None if cell == "" else float(cell) for cell in cells]], "double")
    # A zero at the end keeps the stored number 1.234 from being read as a thousand and more.
    texts = [
        re.sub(r"\.\d{3}$", r"\g<0>0", _as_text(cell)) if isinstance(cell, float) else str(cell)
        for cell in cells
    ]
    return pa.chunked_array([[text or None for text in texts]], pa.string())


def _fill_merged(rows: list[list[Any]], ranges: Sequence[Any], header: int) -> None:
    """Give a value that is merged across rows of the data to each of them."""
    for (top, column), (bottom, _) in ranges:
        for row in rows[top + 1 : bottom + 1] if top > header and column < len(rows[0]) else ():
            row[column] = rows[top][column]


def read_workbook(content: bytes, source: Source) -> Sheet:
    """Read one sheet's values as they were last calculated."""
    try:
        archive = Archive(content) if content.startswith(b"PK") else None
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet, markup = _choose_sheet(book, archive, source.sheet)
        rows = sheet.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, zlib.error, ParseError) as error:
        raise ValueError(
            f"The file is a damaged or locked workbook, or another kind of archive ({error}). "
            "Save it as xlsx or CSV."
        ) from error
    if markup.uncalculated_cell is not None:
        raise ValueError(
            f"The formulas in sheet {quoted(sheet.name)} were never calculated: cell "
            f"{markup.uncalculated_cell} has no stored result. Open the workbook in a spreadsheet "
            "program, recalculate it and save it."
        )
    sample = [list(map(_as_text, row)) for row in rows[: SAMPLE_ROWS + (source.header_row or 0)]]
    header = find_header(sample, source.header_row)
    _fill_merged(rows, markup.merged_ranges or (), header)
    columns = [_as_column(cells[1:]) for cells in zip(*rows[header:], strict=True)]
    remarks = []
    if source.sheet is None and (others := [n for n in book.sheet_names if n != sheet.name]):
        remarks = [f"Read the sheet {quoted(sheet.name)}, not {some(others)}; --sheet picks one."]
    return Sheet(sample[header], columns, np.arange(header + 1, len(rows)) + 1, remarks=remarks)
