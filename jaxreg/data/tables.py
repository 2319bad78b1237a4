"""pandas, Polars and Arrow tables all become one pandas table, whose columns are found by name."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
lazy import narwhals
lazy import pandas

from jaxreg.data.values import is_pandas
from jaxreg.errors import listing
from jaxreg.matrices.base import is_sparse


def _column_values(column: Any, is_pandas_categorical: bool) -> Any:
    if isinstance(column.dtype, narwhals.Enum):
        return pandas.Categorical(column.cast(narwhals.String).to_numpy(), column.dtype.categories)
    if isinstance(column.dtype, narwhals.Categorical):
        # Arrow's dictionary is otherwise only an encoding, in order of appearance.
        is_arrow, native = column.implementation.is_pyarrow(), column.to_native()
        if is_arrow and (native.type.ordered or is_pandas_categorical):
            return native.to_pandas().array
        return pandas.Categorical(column.to_list())
    return column.to_list() if column.dtype.is_nested() else column.to_numpy()


def has_index(data: Any) -> bool:
    """Tell whether a table's rows carry labels that other arguments must agree with."""
    return is_pandas(data) or (
        isinstance(data, Mapping) and not is_sparse(data) and any(map(is_pandas, data.values()))
    )


def _from_mapping(columns: Mapping) -> Any:
    indexes = [column.index for column in columns.values() if is_pandas(column)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError("The indexes of X's columns differ in labels or in order; align them.")
    one_row = not any(np.ndim(column) for column in columns.values())
    return pandas.DataFrame([dict(columns)] if one_row else dict(columns))


def as_table(data: Any) -> Any:
    """Return a table, or a dict of columns, as a pandas DataFrame; anything else gives None."""
    if is_pandas(data):
        return data if data.ndim == 2 else None
    if is_sparse(data) or not (isinstance(data, Mapping) or hasattr(type(data), "columns")):
        return None
    if isinstance(data, Mapping):
        return _from_mapping(data)
    frame = narwhals.from_native(data, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        raise ValueError(
            f"A {type(data).__name__} is not a table in memory. Use a pandas, Polars or Arrow "
            "table; a lazy one has to be collected first."
        )
    # Arrow stores the index of a pandas table as columns, which are no predictors.
    metadata = getattr(getattr(data, "schema", None), "pandas_metadata", None) or {}
    indexes = [name for name in metadata.get("index_columns", ()) if name in frame.columns]
    frame = frame.drop(indexes)
    if all(dtype.is_float() for dtype in frame.schema.values()):
        return pandas.DataFrame(frame.to_numpy(), columns=frame.columns, copy=False)
    fields = metadata.get("columns", ())
    declared = {field["field_name"] for field in fields if field["pandas_type"] == "categorical"}
    columns = {name: _column_values(frame[name], name in declared) for name in frame.columns}
    return pandas.DataFrame(columns)


def column_names(table: Any) -> list[str]:
    """Return the names of a table's columns as text."""
    return list(map(str, table.columns.tolist()))


def as_identifier(name: str) -> str:
    """Return a name as Python reads it inside a term, where the micro sign is a Greek letter."""
    return unicodedata.normalize("NFKC", name)


def select(table: Any, wanted: Sequence[str]) -> Any:
    """Return the `wanted` columns in that order. They must each be there once."""
    names = column_names(table)
    counts = Counter(names)
    if not counts.keys() >= set(wanted):
        spelt = {as_identifier(name): name for name in names}
        wanted = [name if name in counts else spelt.get(name, name) for name in wanted]
    if repeated := [name for name in dict.fromkeys(wanted) if counts[name] > 1]:
        raise ValueError(f"X has duplicate columns named {listing(repeated)}; rename or drop them.")
    if list(wanted) == names:
        return table
    if missing := [name for name in wanted if name not in counts]:
        near = get_close_matches(missing[0], counts.keys() - set(wanted), 3)
        hint = f" The nearest names are {listing(near)}." if near else ""
        raise ValueError(f"X is missing the column(s) {listing(missing)}.{hint}")
    places = {name: place for place, name in enumerate(names)}
    return table.iloc[:, [places[name] for name in wanted]]
