"""Parquet files."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from jaxreg.cli.reading.sheet import (
    MOST_BYTES,
    MOST_CELLS,
    MOST_COLUMNS,
    Content,
    Sheet,
    check_size,
    normalize_name,
)

_NUMERIC_TYPE_CHECKS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)


def _numbers_or_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if any(is_type(cells.type) for is_type in _NUMERIC_TYPE_CHECKS):
        return cells
    try:
        return cells.cast(pa.string())
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:  # lists, records and bytes
        values = [None if value is None else str(value) for value in cells.to_pylist()]
        return pa.chunked_array([values], pa.string())


def _read_level_orders(table: pa.Table) -> dict[str, list[str]]:
    """Return the levels of ordered and of pandas categories; other dictionaries only encode."""
    fields = (table.schema.pandas_metadata or {}).get("columns", [])
    declared = {field["field_name"] for field in fields if field["pandas_type"] == "categorical"}
    return {
        normalize_name(name): _numbers_or_text(cells.combine_chunks().dictionary)
        .cast(pa.string())
        .to_pylist()
        for name, cells in zip(table.column_names, table.columns, strict=True)
        if pa.types.is_dictionary(cells.type) and (cells.type.ordered or name in declared)
    }


def read_parquet(content: Content) -> Sheet:
    """Read numbers as they are stored, and all else as text."""
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        facts = file.metadata
        size = sum(facts.row_group(k).total_byte_size for k in range(facts.num_row_groups))
        check_size("The file has", facts.num_columns, MOST_COLUMNS, "columns")
        check_size("The file has", facts.num_rows * facts.num_columns, MOST_CELLS, "cells")
        check_size("The file expands to", size, MOST_BYTES, "bytes")
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"The Parquet file is damaged or cut short: {error}") from error
    indexes = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return Sheet(
        table.column_names,
        list(map(_numbers_or_text, table.columns)),
        np.arange(table.num_rows) + 1,
        indexes=frozenset(name for name in indexes if isinstance(name, str)),
        categories=frozenset(
            normalize_name(field.name)
            for field in table.schema
            if pa.types.is_dictionary(field.type)
        ),
        level_orders=_read_level_orders(table),
    )
