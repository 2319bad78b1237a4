"""An array or a table becomes one checked matrix with named columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
lazy from scipy.sparse import csr_array

from jaxreg.data.coding import Coding, Source
from jaxreg.data.freezing import Recipe, make_coding
from jaxreg.data.tables import column_names
from jaxreg.data.values import as_real, is_pandas, not_finite
from jaxreg.drivers.transfer import compute_column_extents, transfer_if_large
from jaxreg.errors import listing
from jaxreg.matrices.base import is_sparse
from jaxreg.matrices.streamed import OutOfCoreArray
from jaxreg.runtime.hosts import DistributedArray, gather_from_processes

MOST_ENTRIES = 1_000_000_000  # they are counted in 32 bits


@dataclass(frozen=True)
class Design:
    """X, known to be a finite matrix."""

    values: Any  # (n, p) as `as_matrix` gives it; possibly the caller's own memory
    extents: np.ndarray  # (p,) each column's largest magnitude
    names: list[str]  # (p,)
    named: bool  # the names came from a table
    coding: Coding | None = None  # None if a table's columns are X as they stand

    def zeroed(self, rows: np.ndarray) -> Design:
        """Return a copy with zeros in the `rows` (n,) that are marked."""
        values: Any = self.values
        if isinstance(values, DistributedArray):
            local = values.local * ~rows[values.local_rows, None]
            extents = np.max(
                gather_from_processes("X", lambda: compute_column_extents(local)), axis=0
            )
            return replace(self, values=replace(values, local=local), extents=extents)
        if isinstance(values, OutOfCoreArray):
            values = replace(values, is_zeroed=rows)
        else:
            with jax.enable_x64(True):
                values = values * ~rows[:, None]
        values = as_matrix(values) if is_sparse(values) else values
        return replace(self, values=values, extents=compute_column_extents(values))

    def in_column_order(self, values: Any, what: str, default: Any) -> Any:
        """Turn a dict or Series by column or term into a list; return anything else as it is."""
        labelled = is_pandas(values) and self.named
        if labelled and values.index.dtype.kind != "O":  # numbers are names only if X has them
            labelled = set(map(str, values.index)) == set(self.names)
        if not labelled and not isinstance(values, Mapping):
            return values
        by_name = {str(name): value for name, value in values.items()}
        if self.coding is not None:
            by_name = self.coding.normalize_keys(by_name, self.names, what)
        terms = {} if self.coding is None else self.coding.term_columns()
        if unknown := sorted(by_name.keys() - {*self.names, *terms}):
            raise ValueError(
                f"{what} names {listing(unknown)}, but X has no such column. It has "
                f"{listing(list(terms) or self.names)}."
            )
        by_term = {j: by_name[term] for term in terms if term in by_name for j in terms[term]}
        return [by_name.get(name, by_term.get(j, default)) for j, name in enumerate(self.names)]


def _canonical(X: Any) -> Any:
    """Return any sparse matrix as a CSR array of our own, with each entry once and in order."""
    as_real(np.zeros(0, X.dtype), "X")
    if X.nnz > MOST_ENTRIES:
        raise ValueError(
            f"X has {X.nnz:,} entries, and the limit for a sparse one is {MOST_ENTRIES:,}."
        )
    X = csr_array(X, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    return X.astype(float, copy=False)


def as_matrix(X: Any) -> Any:
    """Return a NumPy, JAX or CSR array of real numbers, which may have holes."""
    if isinstance(X, OutOfCoreArray):
        return X
    if is_sparse(X):
        values = _canonical(X) if X.ndim == 2 else X
    else:
        values = X if isinstance(X, jax.Array) and X.dtype.kind in "biuf" else as_real(X, "X")
    if values.ndim != 2:
        raise ValueError(
            f"X must have two dimensions (rows, columns), but its shape is {values.shape}. "
            "Use X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    return values


def _is_numeric(table: Any) -> bool:
    return all(dtype.kind in "biuf" for dtype in set(table.dtypes))


def numeric_values(table: Any, names: Sequence[str]) -> Any:
    """Return a table of numbers as a matrix, with no copy if it is one already."""
    if {getattr(dtype, "fill_value", None) for dtype in set(table.dtypes)} == {0}:
        return _canonical(table.sparse.to_coo())
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(table.dtypes)):
        return table.to_numpy(float)
    pairs = zip(table.items(), names, strict=True)
    return np.array([as_real(column, f"Column {name!r} of X") for (_, column), name in pairs]).T


def as_stored(values: Any) -> OutOfCoreArray:
    """Return a dense matrix as one that is read in blocks."""
    return values if isinstance(values, OutOfCoreArray) else OutOfCoreArray(np.asarray(values))


def _first_fault(values: Any) -> tuple[int, int, float]:
    """Return the row, column and value of the first entry that is not finite."""
    if is_sparse(values):
        entries = values.tocoo()
        place = np.argmin(np.isfinite(entries.data))
        return entries.row[place], entries.col[place], entries.data[place]
    first = 0
    for block in as_stored(values).iterate_blocks():
        if len(faults := np.argwhere(~np.isfinite(block))):
            break
        first += len(block)
    row, column = faults[0].tolist()
    return first + row, column, block[row, column]


def check_design(
    values: Any, names: list[str] | None, index: Any, coding: Coding | None = None
) -> Design:
    """Check a matrix whose columns may have `names`, and whose rows may have an `index`."""
    extents = compute_column_extents(values) if values.shape[0] else np.zeros(values.shape[1])
    if not np.isfinite(extents).all():
        row, column, value = _first_fault(values)
        where = f"Column {names[column]!r} of X" if names else f"Column {column} of X"
        raise not_finite(where, value, row, index)
    labels = names or [f"x{j}" for j in range(values.shape[1])]
    return Design(values, extents, labels, names is not None, coding)


def formula_design(
    table: Any, terms: Sequence[Sequence[Source]], recipe: Recipe, formula: str | None
) -> Design:
    """Freeze `terms` on a table, and expand it."""
    coding, names = make_coding(table, terms, recipe, formula)
    return check_design(transfer_if_large(coding.matrix(table)), names, table.index, coding)


def table_design(table: Any, recipe: Recipe) -> Design:
    """Use every column of a table, and code the categories."""
    names = column_names(table)
    if _is_numeric(table):
        return check_design(transfer_if_large(numeric_values(table, names)), names, table.index)
    return formula_design(table, [[Source(name, True)] for name in names], recipe, None)
