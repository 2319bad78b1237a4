"""Read from a workbook's XML what calamine does not report: formulas, extents and ODS merges."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import cached_property, reduce
from typing import NamedTuple
from xml.etree import ElementTree

from jaxreg.cli.reading.sheet import MOST_BYTES, check_size

MAX_SHEET_CELLS = 200_000_000  # calamine allocates the full rectangle around the values
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ />]")
_CELL_REFERENCE = re.compile(r"([A-Z]+)(\d+)")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # zero-based (row, column) corners


class SheetMarkup(NamedTuple):
    """The result of scanning one sheet."""

    uncalculated_cell: str | None = None  # a formula without a result, such as "C2"
    merged_ranges: list[CellRange] | None = None  # None if calamine reports them


def _parse_column(letters: str) -> int:
    """Return the one-based number of a column such as "AB"."""
    return reduce(lambda total, letter: 26 * total + ord(letter) - 64, letters, 0)


def _format_cell(row: int, column: int) -> str:
    """Return the reference of a cell, from its one-based row and column."""
    letters = ""
    while column:
        column, remainder = divmod(column - 1, 26)
        letters = chr(65 + remainder) + letters
    return f"{letters}{row}"


def _check_extent(row_count: int, column_count: int) -> None:
    subject = f"A sheet reaches to the cell {_format_cell(row_count, column_count)}, which makes"
    check_size(subject, row_count * column_count, MAX_SHEET_CELLS, "cells")


def _iterate_xlsx_cells(xml: bytes) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """Yield the one-based row and column, and the element, of each cell that has content."""
    row = 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 1)), 0
            for cell in element:
                reference = _CELL_REFERENCE.fullmatch(cell.get("r", ""))
                column = _parse_column(reference[1]) if reference else column + 1
                if len(cell):
                    yield row, column, cell
            element.clear()


def _scan_xlsx_sheet(xml: bytes, needs_recalculation: bool) -> SheetMarkup:
    """Check a sheet's extent, and find a formula without a result.

    Libraries store no result for a formula, or store 0 and set `needs_recalculation`.
    """
    declared = _DIMENSION.search(xml, 0, 4096)
    declared_size = _parse_column(declared[1].decode()) * int(declared[2]) if declared else 0
    if declared_size <= MAX_SHEET_CELLS and not _FORMULA_TAG.search(xml):
        return SheetMarkup()
    row_count = column_count = 0
    empty_cell = zero_cell = None
    has_result = False
    for row, column, cell in _iterate_xlsx_cells(xml):
        row_count, column_count = max(row_count, row), max(column_count, column)
        if cell.find("{*}f") is None:
            continue
        value = cell.findtext("{*}v")
        is_text = cell.get("t") in ("str", "inlineStr")  # for which "" is a result
        if not value and not is_text:
            empty_cell = empty_cell or _format_cell(row, column)
        elif needs_recalculation and value in ("0", "", None):
            zero_cell = zero_cell or _format_cell(row, column)
        else:
            has_result = True
    _check_extent(row_count, column_count)
    return SheetMarkup(empty_cell or (None if has_result else zero_cell))


def _scan_ods_sheets(xml: bytes) -> dict[str, SheetMarkup]:
    """Check each sheet's extent, and find its merged ranges and a formula without a result."""
    sheets = {}
    merged_ranges: list[CellRange] = []
    uncalculated_cell, row, column_count = None, 0, 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag == f"{_TABLE}table":
            sheets[element.get(f"{_TABLE}name", "")] = SheetMarkup(uncalculated_cell, merged_ranges)
            merged_ranges, uncalculated_cell, row, column_count = [], None, 0, 0
        elif element.tag == f"{_TABLE}table-row":
            next_row, column = row + int(element.get(f"{_TABLE}number-rows-repeated", 1)), 0
            for cell in element:
                next_column = column + int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                if f"{_OFFICE}value-type" in cell.attrib:
                    _check_extent(next_row, column_count := max(column_count, next_column))
                elif f"{_TABLE}formula" in cell.attrib and not len(cell):
                    uncalculated_cell = uncalculated_cell or _format_cell(row + 1, column + 1)
                if (row_span := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                    merged_ranges.append(((row, column), (row + row_span - 1, column)))
                column = next_column
            row = next_row
            element.clear()
    return sheets


class Archive:
    """A workbook that is a zip archive: xlsx, xlsb or ODS. One that is too large is refused."""

    def __init__(self, content: bytes) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(content))
        size = sum(member.file_size for member in self._zip.infolist())
        check_size("The workbook expands to", size, MOST_BYTES, "bytes")
        self._members = {name.lower(): name for name in self._zip.namelist()}
        # calamine loads every ODS sheet when it opens the file, so their extents come first.
        is_ods = "content.xml" in self._members
        self._ods_sheets = _scan_ods_sheets(self._read_member("content.xml")) if is_ods else None

    def _read_member(self, path: str) -> bytes:
        if path.lower() not in self._members:
            raise zipfile.BadZipFile(f"{path} is missing")
        return self._zip.read(self._members[path.lower()])

    @cached_property
    def _workbook(self) -> ElementTree.Element:
        return ElementTree.fromstring(self._read_member("xl/workbook.xml"))

    def _find_sheet_path(self, name: str) -> str:
        relationships = ElementTree.fromstring(self._read_member("xl/_rels/workbook.xml.rels"))
        targets = {each.get("Id"): each.get("Target", "") for each in relationships}
        for sheet in self._workbook.iterfind("{*}sheets/{*}sheet"):
            for key, value in sheet.items():
                if sheet.get("name") == name and key.endswith("}id") and value in targets:
                    directory = "/" if targets[value].startswith("xl/") else "/xl"
                    return posixpath.normpath(posixpath.join(directory, targets[value]))[1:]
        raise zipfile.BadZipFile(f"the sheet {name!r} is missing")

    def scan_sheet(self, name: str) -> SheetMarkup:
        """Return the markup of the sheet `name`, or refuse it if it would not fit in memory."""
        if self._ods_sheets is not None:
            return self._ods_sheets.get(name, SheetMarkup(merged_ranges=[]))
        if "xl/workbook.xml" not in self._members:  # xlsb
            return SheetMarkup()
        settings = self._workbook.find("{*}calcPr")
        flag = None if settings is None else settings.get("fullCalcOnLoad")
        xml = self._read_member(self._find_sheet_path(name))
        return _scan_xlsx_sheet(xml, needs_recalculation=flag in ("1", "true"))
