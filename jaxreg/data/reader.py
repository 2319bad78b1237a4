"""Read the arguments that hold one value for each row, and keep them aligned with X."""

from typing import Any

import numpy as np
lazy import pandas

from jaxreg.data.tables import column_names, select
from jaxreg.data.values import as_real, is_pandas, not_finite
from jaxreg.matrices.base import is_sparse
from jaxreg.matrices.streamed import OutOfCoreArray


class RowReader:
    """Reads arguments that go with the `n_given` rows of X.

    A string names a column of `table`, whose index must match those of pandas arguments if it is
    `indexed`. If `kept` is set to some positions, only those rows are returned.
    """

    def __init__(self, table: Any, n_given: int, indexed: bool) -> None:
        self.table, self.n_given = table, n_given
        self.kept: np.ndarray | None = None
        self._index = ("X", table.index) if indexed else None
        self._by_position: Any = None

    @property
    def n(self) -> int:
        """The number of rows that are kept."""
        return self.n_given if self.kept is None else len(self.kept)

    def keep(self, values: Any) -> Any:
        """Return the kept rows of any array, list or pandas object."""
        if self.kept is None:
            return values
        if isinstance(values, list | tuple):
            return [values[row] for row in self.kept]
        if isinstance(values, OutOfCoreArray):
            return OutOfCoreArray(values.base, self.kept)
        if is_sparse(values):
            return values[self.kept]
        return values.iloc[self.kept] if is_pandas(values) else np.asanyarray(values)[self.kept]

    def row_labels(self) -> Any:
        """Return the kept rows' index, or else their positions among the given rows."""
        labels = np.arange(self.n_given) if self._index is None else self._index[1]
        return labels if self.kept is None else labels[self.kept]

    def unindexed(self, table: Any) -> Any:
        """Pair a table's rows with X by position, whatever its index."""
        self._by_position = table
        return table

    def given(self, values: Any, what: str) -> Any:
        """Return an argument for all given rows, after checking that it has those rows."""
        if isinstance(values, str):
            if self.table is None or values not in column_names(self.table):
                raise ValueError(f"{what}={values!r} is not a column of X.")
            return select(self.table, [values]).iloc[:, 0]
        if np.ndim(values) == 0:
            raise ValueError(f"{what} must have one value per row, but it is {values!r}.")
        if len(values) != self.n_given:
            raise ValueError(
                f"The lengths differ: X has {self.n_given} rows but {what} has {len(values)}."
            )
        if is_pandas(values) and values is not self._by_position:
            first, index = self._index = self._index or (what, values.index)
            if not index.equals(values.index):
                raise ValueError(
                    f"The indexes of {first} and {what} differ in labels or in order. Align "
                    f"them with .loc, or pass {what}.to_numpy() to pair the rows by position."
                )
        return values

    def _vector(self, values: Any, what: str) -> Any:
        values = self.keep(self.given(values, what))
        if np.ndim(values) == 2 and np.shape(values)[1] == 1:
            values = values.iloc[:, 0] if is_pandas(values) else np.asanyarray(values)[:, 0]
        if np.ndim(values) != 1:
            raise ValueError(
                f"{what} must have one value per row, but its shape is {np.shape(values)}."
            )
        return values

    def not_finite(self, what: str, value: float, row: int) -> ValueError:
        """Describe a NaN or an infinity, by its place among the given rows."""
        given = row if self.kept is None else self.kept[row]
        return not_finite(what, value, given, self._index and self._index[1])

    def _finite(self, values: Any, what: str, hint: str = "") -> np.ndarray:
        array = as_real(values, what + hint).astype(float)
        if not np.isfinite(array).all():
            row = int(np.argmin(np.isfinite(array)))
            raise self.not_finite(what, array[row], row)
        return array

    def numbers(self, values: Any, what: str, hint: str = "") -> np.ndarray:
        """Return one finite float per row (n,). The `hint` is for values that are not numbers."""
        return self._finite(self._vector(values, what), what, hint)

    def labels(self, values: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct labels in sorted order, and each row's position among them (n,)."""
        given = self._vector(values, what)
        array = np.asarray(given)
        if array.dtype.kind in "US" and isinstance(given, list | tuple):
            array = np.array(given, object)  # NumPy would have turned a NaN into the text "nan"
        if array.dtype.kind in "biuf":
            self._finite(given if np.ma.isMaskedArray(given) else array, what)
        else:
            if (missing := pandas.isna(array)).any():
                raise self.not_finite(what, np.nan, int(missing.argmax()))
        try:
            return np.unique(array, return_inverse=True)
        except TypeError as error:
            raise ValueError(f"{what} mixes labels of different types: {error}.") from error
