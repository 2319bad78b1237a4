"""The Hessian of a weighted loss in the linear predictor, as the solver uses it."""

from typing import Any, NamedTuple, Protocol

from jaxreg.matrices.base import DesignMatrix
from jaxreg.runtime.arrays import Array, get_namespace, take_columns, take_submatrix


class ColumnLayout(NamedTuple):
    """How m coefficients map to the q columns of a block of X."""

    center: Array  # (K, 1, q)
    inverse_scale: Array  # (K, 1, q)
    features: Array | None  # (K, m) the column of each coefficient; None if m = q, in order
    classes: Array | None  # (K, m) the class of each coefficient

    def standardize_block(self, block: DesignMatrix, dtype: Any) -> Array:
        """Return the standardized columns (K, R, m) of a block of R rows."""
        center, inverse_scale = self.center, self.inverse_scale
        if self.features is not None:
            block = block.take_columns(self.features)
            center = take_columns(center, self.features)
            inverse_scale = take_columns(inverse_scale, self.features)
        values = block.astype(dtype).to_array()
        return (values - center.astype(dtype)) * inverse_scale.astype(dtype)


class Curvature(Protocol):
    """A positive semidefinite operator on predictors (K, C, Q, R), including the row weights."""

    @property
    def diagonal(self) -> Array:
        """The diagonal (K, C, Q, R)."""

    def multiply_vector(self, change: Array) -> Array:
        """Return the Hessian-vector product."""

    def compute_quadratic_form(self, change: Array) -> Array:
        """Return each row's term (K, C, 1, R) of change' H change."""

    def compute_hessian(self, block: DesignMatrix, layout: ColumnLayout, dtype: Any) -> Array:
        """Return the Hessian (K, m, m) in the standardized coefficients, for C = 1."""

    def compute_root(self, block: DesignMatrix, layout: ColumnLayout) -> Array:
        """Return rows (K, Q R, m) whose Gram matrix is that Hessian."""


class DiagonalCurvature(NamedTuple):
    """The curvature of a loss that is a sum over rows of one predictor each."""

    diagonal: Array

    def multiply_vector(self, change: Array) -> Array:
        """Return the Hessian-vector product."""
        return self.diagonal * change

    def compute_quadratic_form(self, change: Array) -> Array:
        """Return each row's term (K, C, 1, R) of change' H change."""
        return get_namespace(change).where(self.diagonal > 0, self.diagonal * change**2, 0)

    def compute_hessian(self, block: DesignMatrix, layout: ColumnLayout, dtype: Any) -> Array:
        """Return the Hessian (K, m, m) in the standardized coefficients, for C = 1."""
        hessian = block.compute_gram(self.diagonal[:, 0, 0], layout.center, dtype)
        inverse_scale = layout.inverse_scale.astype(dtype)
        hessian *= inverse_scale
        hessian *= inverse_scale.mT
        return hessian if layout.features is None else take_submatrix(hessian, layout.features)

    def compute_root(self, block: DesignMatrix, layout: ColumnLayout) -> Array:
        """Return rows (K, R, m) whose Gram matrix is that Hessian."""
        roots = get_namespace(self.diagonal).sqrt(self.diagonal[:, 0].mT)
        return roots * layout.standardize_block(block, roots.dtype)
