"""Sort out X and y, as arrays, tables or a formula, and drop the rows with holes if asked to."""

import logging
from typing import Any, NamedTuple

import numpy as np
lazy import pandas

from jaxreg.data.coding import read_values
from jaxreg.data.design import Design, as_matrix, check_design, formula_design, table_design
from jaxreg.data.formulas import parse_formula
from jaxreg.data.freezing import Recipe
from jaxreg.data.reader import RowReader
from jaxreg.data.tables import as_identifier, as_table, column_names, has_index, select
from jaxreg.data.values import is_pandas, one_of
from jaxreg.drivers.transfer import transfer_if_large
from jaxreg.errors import listing
from jaxreg.matrices.base import is_sparse
from jaxreg.matrices.streamed import OutOfCoreArray


class Sources(NamedTuple):
    """The design, and where everything else is to be read."""

    design: Design
    reader: RowReader
    y: Any  # as `y_reader` takes it
    y_reader: RowReader
    response: str | None  # the name of y, or the left side of the formula
    intercept: bool


def _holes(values: Any) -> np.ndarray:
    """Tell which rows (n,) of any array, list or pandas object lack a value."""
    if isinstance(values, OutOfCoreArray):
        holes = np.concatenate([np.isnan(block).any(axis=1) for block in values.iterate_blocks()])
    elif is_sparse(values):
        holes = np.bincount(values.tocoo().row, np.isnan(values.data), values.shape[0]) > 0
    elif np.ma.isMaskedArray(values):
        holes = np.ma.getmaskarray(values) | pandas.isna(values.data)
    elif is_pandas(values):
        holes = values.isna().to_numpy()
    else:
        dtype = object if isinstance(values, list | tuple) else None
        holes = pandas.isna(np.asarray(values, dtype))
    return np.asarray(holes.reshape(len(holes), -1).any(axis=1))


def drop_incomplete(reader: RowReader, X: Any, others: dict[str, Any]) -> None:
    """Make `reader` keep only the rows that are complete in X and in the `others`."""
    given = [reader.given(values, what) for what, values in others.items() if values is not None]
    holes = np.any([_holes(part) for part in (X, *given)], axis=0)
    if not holes.any():
        return
    where = ""
    if is_pandas(X) and (counts := X.isna().sum()).any():
        worst = counts[counts > 0].sort_values(ascending=False, kind="stable").index
        where = f" The columns with the most holes are {listing(list(map(str, worst)), 3)}."
    if holes.all():
        raise ValueError(f"Every row has a missing value, so none is left to fit.{where}")
    reader.kept = np.flatnonzero(~holes)
    logging.getLogger("jaxreg").warning(
        "Dropped %d of %d rows for missing values.%s", holes.sum(), len(holes), where
    )


def _from_formula(
    text: str, data: Any, per_row: dict[str, Any], recipe: Recipe, drop: bool
) -> Sources:
    if (table := as_table(data)) is None:
        raise ValueError(
            f"A formula needs a table as the next argument, not a {type(data).__name__}."
        )
    reader = _reader_for(table, table, has_index(data))
    claimed = {name for name in per_row.values() if isinstance(name, str)}
    formula = parse_formula(text, [name for name in column_names(table) if name not in claimed])
    sources = [*formula.responses, *(source for term in formula.terms for source in term)]
    read = {name for source in sources for name in source.variables}
    # All must be there, since a misspelt name after a minus would leave its column in.
    select(table, sorted(read.union(formula.mentioned)))
    used = [name for name in column_names(table) if read & {name, as_identifier(name)}]
    table = select(table, used)
    if drop:
        drop_incomplete(reader, table, per_row)
    table, intercept = reader.keep(table), recipe.intercept and formula.intercept
    design = formula_design(table, formula.terms, recipe._replace(intercept=intercept), text)
    responses = {source.text: read_values(table, source) for source in formula.responses}
    y = pandas.concat(responses, axis=1) if len(responses) > 1 else next(iter(responses.values()))
    y_reader = RowReader(table, len(table), indexed=True)
    return Sources(design, reader, y, y_reader, " + ".join(responses), intercept)


def _reader_for(X: Any, table: Any, indexed: bool) -> RowReader:
    if X.shape[0] == 0:
        raise ValueError("X has no rows.")
    return RowReader(table, X.shape[0], indexed)


def _names_columns(y: Any, names: list[str], n: int) -> bool:
    """Tell a list of targets' names, perhaps misspelt, from a list of n labels."""
    if not isinstance(y, list) or not all(isinstance(name, str) for name in y):
        return False
    found = set(y) & set(names)
    return bool(found) and (len(y) != n or len(found) == n)


def _predictors(table: Any, y: Any, per_row: dict[str, Any]) -> list[str]:
    """Return the columns that neither y nor any of `per_row` names."""
    names = column_names(table)
    targets = y if _names_columns(y, names, len(table)) else [y]
    claimed = {name for name in (*targets, *per_row.values()) if isinstance(name, str)}
    names = [name for name in names if name not in claimed]
    namesake = is_pandas(y) and y.ndim == 1 and str(y.name) in names
    if namesake and y.equals(select(table, [str(y.name)]).iloc[:, 0]):
        raise ValueError(
            f"y is also the column {y.name!r} of X, so it would predict itself. Drop it from X, "
            "or pass its name as y."
        )
    return names


def read_sources(X: Any, y: Any, per_row: dict[str, Any], recipe: Recipe, missing: Any) -> Sources:
    """Make the design. A column that y or any of `per_row` names is not a predictor."""
    one_of(missing, "missing", ("raise", "drop"))
    read = _from_formula if isinstance(X, str) else _from_columns
    sources = read(X, y, per_row, recipe, missing == "drop")
    # Without a penalty, the intercept alone is a model to test others against.
    if not sources.design.names and not (recipe.baselines and isinstance(X, str)):
        raise ValueError(
            f"The formula {X!r} has no predictors." if isinstance(X, str) else "X has no columns."
        )
    return sources


def _from_columns(X: Any, y: Any, per_row: dict[str, Any], recipe: Recipe, drop: bool) -> Sources:
    table = as_table(X)
    values = as_matrix(X) if table is None else select(table, _predictors(table, y, per_row))
    reader = _reader_for(values, table, has_index(X))
    if table is not None and _names_columns(y, column_names(table), len(table)):
        y = select(table, y)
    elif (y_table := as_table(y)) is not None:
        y = y_table if has_index(y) else reader.unindexed(y_table)
    if drop:
        drop_incomplete(reader, values, {"y": y, **per_row})
    if table is None:
        design = check_design(transfer_if_large(reader.keep(values)), None, reader.kept)
    else:
        design = table_design(reader.keep(values), recipe)
    name = y if isinstance(y, str) else getattr(y, "name", None) if np.ndim(y) == 1 else None
    return Sources(design, reader, y, reader, None if name is None else str(name), recipe.intercept)
