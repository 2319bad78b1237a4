"""What a fitted model knows about its data, and how it reads new data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxreg.data.coding import Coding, Source, read_values
from jaxreg.data.design import as_matrix, check_design, numeric_values
from jaxreg.data.formulas import frozen_response
from jaxreg.data.reader import RowReader
from jaxreg.data.tables import as_table, column_names, has_index, select
from jaxreg.data.values import decode_labels, is_integer
from jaxreg.errors import listing
from jaxreg.families.base import Family
from jaxreg.families.registry import check_offset
from jaxreg.matrices.base import is_sparse


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns, classes and offset of the training data."""

    family: Family
    feature_names: list[str]
    named: bool  # fitted on a table, so that a table's columns are matched by name
    classes: np.ndarray | None  # (C,) in sorted order
    positive_class: Any
    has_offset: bool
    offset_column: str | None
    target_names: list[str] | None  # (T,) if y had a target axis
    coding: Coding | None  # for a formula, or a table with categories
    response_name: str | None  # the name of y, or the left side of the formula
    n_rows: int
    n_dropped: int  # further rows, which had missing values
    chosen: list[bool] | None = None  # which columns of a wider X the features are

    def inputs(self) -> dict[str, list | None]:
        """Return the columns that `read` takes from a table, each with its levels or None."""
        columns: dict[str, list | None] = dict.fromkeys(self.feature_names)
        if self.coding is not None:
            columns = self.coding.inputs()
        return columns | dict.fromkeys([self.offset_column] if self.offset_column else [])

    def narrowed(self, columns: np.ndarray) -> Schema:
        """Keep only `columns`, which are whole terms."""
        chosen = np.isin(np.arange(len(self.feature_names)), columns)
        names = [self.feature_names[j] for j in columns]
        coding = self.coding and self.coding.narrowed(chosen)
        return replace(self, feature_names=names, coding=coding, chosen=chosen.tolist())

    def read(self, X: Any, offset: Any) -> tuple[Any, np.ndarray]:
        """Return new rows (n, p) in the order of the fitted columns, and their offset (n,)."""
        table = as_table(X)
        values = self._read_design(X, table)
        return values, self._read_offset(offset, RowReader(table, values.shape[0], has_index(X)))

    def _read_design(self, X: Any, table: Any) -> Any:
        names = self.feature_names
        if table is None and self.coding is not None:
            raise ValueError(
                "The model was fitted on a formula or on categories, so X must be a table."
            )
        if table is None:
            values = X if is_sparse(X := as_matrix(X)) else np.asarray(X)
        elif self.coding is not None:
            values = self.coding.matrix(table)
        elif self.named:
            values = numeric_values(select(table, names), names)
        else:
            values = numeric_values(table, names := column_names(table))
        p, fitted = values.shape[1], len(self.feature_names)
        if self.chosen is not None and p == len(self.chosen):
            values, names = values[:, self.chosen], self.feature_names
        elif p != fitted:
            raise ValueError(f"X has {p} columns, but the model was fitted on {fitted}.")
        check_design(values, *((None, None) if table is None else (names, table.index)))
        return values

    def _read_offset(self, offset: Any, reader: RowReader) -> np.ndarray:
        check_offset(self.family, offset)
        offset = self.offset_column if offset is None else offset
        if offset is None and self.has_offset:
            raise ValueError("The model was fitted with an offset, so pass offset= (0 for none).")
        if offset is None or (np.ndim(offset) == 0 and not isinstance(offset, str)):
            offset = np.full(reader.n, 0.0 if offset is None else offset)
        return reader.numbers(offset, "offset")

    def response_source(self) -> Source:
        """Return the column or the expression that y was."""
        if self.coding is None or self.coding.formula is None:
            return Source(str(self.response_name), True)
        return frozen_response(self.coding.formula)

    def read_response(self, table: Any) -> Any:
        """Return y for the rows of a table."""
        return read_values(table, self.response_source())

    def response(self, eta: np.ndarray) -> np.ndarray:
        """Turn linear predictors into the mean response."""
        with np.errstate(over="ignore"):
            if self.family.is_multiclass:  # its classes are on the last axis here
                return self.family.inverse_link(eta[..., None])[..., 0]
            return self.family.inverse_link(eta)

    def find_target(self, target: int | str) -> int:
        """Return the position of a target that is given by position or by name."""
        names = self.target_names
        if names is None:
            raise ValueError("target() needs a y of shape (n, T), but this y had one dimension.")
        if isinstance(target, str) and target in names:
            return names.index(target)
        if not is_integer(target) or not -len(names) <= int(target) < len(names):
            raise ValueError(
                f"There is no target {target!r}. Give a position below {len(names)}, or one of "
                f"{listing(names)}."
            )
        return int(target) % len(names)

    def labels(self, chances: np.ndarray, threshold: float) -> np.ndarray:
        """Return the likeliest classes; of two, the positive one above `threshold`."""
        if self.classes is None:
            raise ValueError(
                f'classify needs a family such as "binomial", but this model is {self.family.name}.'
            )
        if not self.family.is_multiclass:
            return decode_labels(chances > threshold, self.classes, self.positive_class)
        if threshold != 0.5:
            raise ValueError(
                "A multinomial model gives the likeliest class, and takes no threshold."
            )
        return self.classes[chances.argmax(axis=-1)]
