"""What results have in common."""

from dataclasses import dataclass, fields, replace
from os import PathLike
from typing import Any, Self

import numpy as np
lazy import pandas

from jaxreg.data.values import scalar
from jaxreg.matrices.streamed import OutOfCoreArray
from jaxreg.models.schema import Schema
from jaxreg.models.storage import save
from jaxreg.models.summaries import Summarized


@dataclass(frozen=True, eq=False, repr=False)
class Result(Summarized):
    """What all results can do."""

    schema: Schema

    @property
    def feature_names(self) -> list[str]:
        """A table's column names, or x0, x1, ... for an array."""
        return list(self.schema.feature_names)

    @property
    def family(self) -> str:
        """The family's name."""
        return self.schema.family.name

    @property
    def classes(self) -> np.ndarray | None:
        """The labels in sorted order, or None if y was numbers."""
        return self.schema.classes

    @property
    def positive_class(self) -> Any:
        """The label whose probability a binomial model gives, or else None."""
        return self.schema.positive_class

    @property
    def target_names(self) -> list[str] | None:
        """The columns of y (y0, y1, ... for an array), or None if it had one dimension."""
        return self.schema.target_names and list(self.schema.target_names)

    @property
    def response_name(self) -> str | None:
        """The name of y, or the left side of the formula."""
        return self.schema.response_name

    @property
    def inputs(self) -> dict[str, list | None]:
        """The columns that are read from a table, each with its levels or else None."""
        return self.schema.inputs()

    @property
    def n_rows(self) -> int:
        """How many rows were fitted."""
        return self.schema.n_rows

    @property
    def n_dropped(self) -> int:
        """How many rows ``missing="drop"`` left out."""
        return self.schema.n_dropped

    def target(self, target: int | str) -> Self:
        """Return the result for one column of y, given by position or by name."""
        t = self.schema.find_target(target)
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        own = {name: value[t] for name, value in values.items() if isinstance(value, np.ndarray)}
        return replace(self, schema=replace(self.schema, target_names=None), **own)

    def _each_target(self) -> pandas.DataFrame:
        """Join the targets' frames, under an outer index level `target`."""
        names = self.target_names or []
        frames = [self.target(t).to_frame() for t in range(len(names))]
        return pandas.concat(frames, keys=names, names=["target"])

    def to_frame(self) -> pandas.DataFrame:
        """Return the result as a table."""
        raise NotImplementedError

    def _coefficient_names(self) -> list[str]:
        """Name each of a fit's coefficients, class by class if it has classes."""
        if not self.schema.family.is_multiclass or self.classes is None:
            return self.feature_names
        return [f"{name} ({label})" for label in self.classes for name in self.feature_names]

    def _need_one_target(self) -> None:
        if self.target_names:
            raise ValueError("A plot shows one target; use .target(t).plot().")

    def save(self, file: str | PathLike) -> None:
        """Write the result as JSON, for `jaxreg.load`.

        Parameters
        ----------
        file : path
            It is replaced whole or not at all.

        Raises
        ------
        ValueError
            If the result could not be loaded again, as with a `Family` of your own.
        """
        save(self, file)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor(Result):
    """A result that predicts."""

    def _parameters(self) -> tuple[np.ndarray, Any]:
        raise NotImplementedError

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Predict the mean response: for classes, the probability of `positive_class`.

        Parameters
        ----------
        X : array or table, shape (n, p)
            If the model was fitted on a table, a table's columns are matched by name and extra
            ones are ignored. After a formula, predictions are on the scale of its left side.
        offset : array of shape (n,), number or column name, optional
            Required if the model was fitted with an offset, unless that was a column of X.

        Returns
        -------
        ndarray, shape (n,), or (n, L) from a `Path`
            With many targets there is a last axis of T, and for a multinomial one of classes.
        """
        values, offset = self.schema.read(X, offset)
        coef, intercept = self._parameters()
        if self.target_names:  # their axis goes last
            coef, intercept = np.moveaxis(coef, 0, -2), np.transpose(intercept)
        flat = coef.reshape(np.size(intercept), -1).astype(float, copy=False)
        # In blocks, a large X of another type is never converted whole.
        blocks = (
            [values]
            if values.dtype == float or not values.size
            else OutOfCoreArray(values).iterate_blocks()
        )
        products = np.concatenate([block @ flat.T for block in blocks])
        eta = products.reshape(len(offset), *np.shape(intercept)) + intercept
        return self.schema.response((eta.T + offset).T).astype(coef.dtype, copy=False)

    def classify(self, X: Any, threshold: float = 0.5, offset: Any = None) -> np.ndarray:
        """Predict labels.

        Parameters
        ----------
        X, offset
            As for `predict`.
        threshold : float
            A row gets `positive_class` if its probability is above this. A multinomial model gives
            the likeliest class.

        Returns
        -------
        ndarray of labels, shape (n,), or (n, L) from a `Path`
        """
        return self.schema.labels(self.predict(X, offset), scalar(threshold, "threshold", 0, 1))
