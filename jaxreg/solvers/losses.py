"""The smooth part of the objective, over the rows or over a Gram matrix.

Both are functions of standardized coefficients (K, C, d), whose column j of class k has the index
k q + j. Column 0 is the intercept, and it is the first of every working set.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.families.base import Family, Response
from jaxreg.families.curvature import ColumnLayout, Curvature, DiagonalCurvature
from jaxreg.matrices.base import DesignMatrix
from jaxreg.runtime.arrays import (
    Array,
    compute_dot,
    get_namespace,
    multiply_vectors,
    scatter_columns,
    take_columns,
    take_submatrix,
)
from jaxreg.solvers.objective import evaluate_rows

NONLINEAR_OPERATIONS = 100  # the multiplications that take as long as one row's loss
HEAD_BITS = 20  # products of two heads, summed over a block, are exact in float64


class LossEvaluation(NamedTuple):
    """The weighted mean loss at C points of K problems."""

    value: Array  # (K, C, 1)
    gradient: Array  # (K, C, m)
    mean_curvature: Array  # (K, C, 1) the mean second derivative in the predictor


class Hessian(NamedTuple):
    """The Hessian of the loss at one point of each problem."""

    matrix: Array  # (K, m, m)
    mean_curvature: Array  # (K, 1, 1)


def _round_to_head(values: Array, axis: int) -> Array:
    xp = get_namespace(values)
    exponent = xp.frexp(abs(values).max(axis=axis, keepdims=True))[1]
    spacing = xp.ldexp(xp.ones_like(exponent, values.dtype), xp.maximum(exponent, -900) - HEAD_BITS)
    return xp.round(values / spacing) * spacing


def _compute_compensated_rmatvec(block: DesignMatrix, values: Array) -> Array:
    """Return `block.rmatvec(values)` with about six more digits, by splitting both factors."""
    matrix = block.to_array()
    matrix_head = _round_to_head(matrix, axis=1)
    head = _round_to_head(values, axis=2)
    return head @ matrix_head + (head @ (matrix - matrix_head) + (values - head) @ matrix)


def _cast_tree[Tree](tree: Tree, dtype: Any) -> Tree:
    return jax.tree.map(lambda values: values.astype(dtype), tree)


class RowLoss(NamedTuple):
    """Any family's mean loss on the columns (X - center) * inverse_scale. A fold is its weights."""

    X: DesignMatrix
    family: Family
    response: Response
    weights: Array  # (K, n), summing to 1
    center: Array  # (K, 1, q); 0 for the constant, and in a model without an intercept
    inverse_scale: Array  # (K, 1, q); 0 for an excluded column
    slots: Array | None = None  # (K, m) the indices among Q q of the coefficients, if not all

    @property
    def is_quadratic(self) -> bool:
        """Whether the Hessian is the same at every point."""
        return self.family.is_quadratic

    def take_columns(self, indices: Array, copy_columns: bool = True) -> RowLoss:
        """Keep the coefficients `indices` (K, m). X is cut down only where that repays the copy."""
        size = indices.shape[1]
        column_count = self.X.shape[1]
        if 2 * size > column_count or not copy_columns:
            return self._replace(slots=indices)
        features = indices % column_count
        slots = None
        if self.family.is_multiclass:
            slots = indices // column_count * size + get_namespace(indices).arange(size)
        return self._replace(
            X=self.X.take_columns(features),
            center=take_columns(self.center, features),
            inverse_scale=take_columns(self.inverse_scale, features),
            slots=slots,
        )

    def count_operations(self, shape: tuple[int, ...]) -> float:
        """Return about how many multiplications `evaluate_at` takes for `shape` (K, C, m)."""
        row_operations = 2 * shape[2] + (0 if self.is_quadratic else NONLINEAR_OPERATIONS)
        return shape[0] * shape[1] * self.X.shape[0] * row_operations

    def unstandardize_coef(self, coef: Array) -> Array:
        """Return the coefficients (K, C Q, q) of X itself."""
        column_count = self.X.shape[1]
        if self.slots is not None:
            coef = scatter_columns(coef, self.slots, self.family.predictor_count * column_count)
        raw = coef.reshape(len(coef), -1, column_count) * self.inverse_scale
        intercept = raw[..., :1] - compute_dot(raw, self.center)
        return get_namespace(raw).concatenate([intercept, raw[..., 1:]], axis=2)

    def standardize_gradient(self, raw: Array) -> Array:
        """Turn a gradient (K, C Q, q) in the coefficients of X into the standardized (K, C, m)."""
        gradient = (raw - self.center * raw[..., :1]) * self.inverse_scale
        gradient = gradient.reshape(len(gradient), -1, self.family.predictor_count * raw.shape[2])
        return gradient if self.slots is None else take_columns(gradient, self.slots)

    def compute_predictors(self, block: DesignMatrix, raw: Array, offset: Array | None) -> Array:
        """Return eta (K, C, Q, R) on a block of rows, for `raw` from `unstandardize_coef`."""
        eta = block.matvec(raw)
        eta = eta.reshape(len(eta), -1, self.family.predictor_count, eta.shape[2])
        return eta if offset is None else eta + offset[:, None, None]

    def predict_from_columns(
        self, block: DesignMatrix, indices: Array | None, coef: Array, offset: Array | None
    ) -> Array:
        """Return eta (K, C, Q, R) on a block of rows, for `coef` (K, C, m) on `indices`."""
        loss = self._replace(X=block)
        loss = loss if indices is None else loss.take_columns(indices)
        return loss.compute_predictors(loss.X, loss.unstandardize_coef(coef), offset)

    def evaluate_at(
        self,
        coef: Array,
        use_float32: bool = False,
        with_sums: bool = True,
        use_compensated_sum: bool = False,
    ) -> LossEvaluation:
        """Evaluate at `coef` (K, C, m). A compensated sum serves iterative refinement.

        Without `with_sums`, the value and the mean curvature may be None.
        """
        dtype = np.float32 if use_float32 else coef.dtype
        raw = self.unstandardize_coef(coef).astype(dtype)

        def evaluate_block(block: DesignMatrix, weights: Array, response: Response) -> tuple:
            if use_float32:
                block = block.astype(dtype)
                weights, response = _cast_tree((weights, response), dtype)
            eta = self.compute_predictors(block, raw, response.offset)
            sums = evaluate_rows(self.family, response, weights, eta, self.X.shape[0], with_sums)
            values = sums.gradient.reshape(len(eta), -1, eta.shape[3])
            if use_compensated_sum:
                gradient = _compute_compensated_rmatvec(block, values)
            else:
                gradient = block.rmatvec(values)
            results = (sums.value, gradient, sums.curvature)
            return _cast_tree(results, coef.dtype) if use_float32 else results

        block_rows = self.X.dense_block_rows if use_compensated_sum else None
        value, gradient, curvature = self.X.reduce_row_blocks(
            evaluate_block, self.weights, self.response, block_rows=block_rows
        )
        return LossEvaluation(value, self.standardize_gradient(gradient), curvature)

    def compute_screening_gradient(
        self, indices: Array, coef: Array, multiplier: Array
    ) -> tuple[Array, Array, float]:
        """Return the full gradient for `coef` on `indices`, times `multiplier` (K, C, 1).

        It comes uncentered and unscaled as (K, C, d), then the factor (K, 1, d) that scales it, and
        the relative rounding error of its products.
        """
        dtype = np.float32 if self.X.is_contiguous else coef.dtype

        def evaluate_block(block: DesignMatrix, weights: Array, response: Response) -> Array:
            eta = self.predict_from_columns(block, indices, coef, response.offset)
            sums = evaluate_rows(self.family, response, weights, eta, self.X.shape[0], False)
            values = (sums.gradient * multiplier[..., None]).astype(dtype)
            return block.astype(dtype).rmatvec(values.reshape(len(eta), -1, eta.shape[3]))

        raw = self.X.reduce_row_blocks(evaluate_block, self.weights, self.response)
        factor = get_namespace(coef).tile(self.inverse_scale, (1, 1, self.family.predictor_count))
        return raw.reshape(*coef.shape[:2], -1), factor, float(np.finfo(dtype).eps)

    def compute_curvature(
        self, block: DesignMatrix, weights: Array, response: Response, raw: Array
    ) -> Curvature:
        """Return the Hessian in the predictor on a block of rows."""
        if self.is_quadratic:
            return DiagonalCurvature(weights[:, None, None])
        eta = self.compute_predictors(block, raw, response.offset)
        terms = self.family.compute_newton_terms(response.expand_axes(), eta)
        return self.family.compute_curvature(terms, eta, weights[:, None, None])

    def get_layout(self) -> ColumnLayout:
        """Return the column and the class of each coefficient."""
        column_count = self.X.shape[1]
        slots = self.slots
        if not self.family.is_multiclass:
            return ColumnLayout(self.center, self.inverse_scale, slots, None)
        if slots is None:
            slots = get_namespace(self.center).arange(self.family.n_classes * column_count)[None]
        features = slots % column_count
        return ColumnLayout(self.center, self.inverse_scale, features, slots // column_count)

    def compute_hessian(self, coef: Array, dtype: Any, floor_share: float = 0) -> Hessian:
        """Return the Hessian at `coef` (K, 1, m), rounded to `dtype`.

        `floor_share` of the mean curvature is added in every row, where a loss may be linear.
        """
        raw = self.unstandardize_coef(coef)
        layout = self.get_layout()

        def compute_block(block: DesignMatrix, weights: Array, response: Response) -> Hessian:
            curvature = self.compute_curvature(block, weights, response, raw)
            total = curvature.diagonal.sum(axis=(2, 3))[..., None]
            if floor_share:
                floor = floor_share * total[..., None] * weights[:, None, None]
                curvature = DiagonalCurvature(curvature.diagonal + floor)
            return Hessian(curvature.compute_hessian(block, layout, dtype), total)

        X = self.X
        block_rows = X.dense_block_rows if self.family.is_multiclass else 32 * X.block_rows
        return X.reduce_row_blocks(
            compute_block, self.weights, self.response, block_rows=block_rows
        )

    def average_problems(self) -> RowLoss:
        """Return one problem whose Hessian approximates those of all. `slots` must be shared."""
        return self._replace(
            weights=self.weights.mean(axis=0, keepdims=True),
            center=self.center.mean(axis=0, keepdims=True),
            inverse_scale=self.inverse_scale.mean(axis=0, keepdims=True),
        )


class GramLoss(NamedTuple):
    """Half the mean squared error, expanded around the intercept-only model."""

    gram: Array  # (K, m, m)
    null_coef: Array  # (K, 1, m)
    null_gradient: Array  # (K, 1, m)
    null_value: Array  # (K, 1, 1)

    @property
    def is_quadratic(self) -> bool:
        """Whether the Hessian is the same at every point."""
        return True

    def take_columns(self, indices: Array) -> GramLoss:
        """Keep the coefficients `indices` (K, m)."""
        return GramLoss(
            gram=take_submatrix(self.gram, indices),
            null_coef=take_columns(self.null_coef, indices),
            null_gradient=take_columns(self.null_gradient, indices),
            null_value=self.null_value,
        )

    def count_operations(self, shape: tuple[int, ...]) -> float:
        """Return about how many multiplications `evaluate_at` takes for `shape` (K, C, m)."""
        return (
            2 * shape[0] * shape[1] * shape[2] ** 2
        )  # reading the matrix takes as long as the product

    def evaluate_at(
        self, coef: Array, use_float32: bool = False, with_sums: bool = True
    ) -> LossEvaluation:
        """Evaluate at `coef` (K, C, m), always in its own precision."""
        xp = get_namespace(coef)
        change = coef - self.null_coef
        gradient = multiply_vectors(change, self.gram) + self.null_gradient
        value = self.null_value + compute_dot(change, gradient + self.null_gradient) / 2
        return LossEvaluation(xp.maximum(value, 0), gradient, xp.ones_like(value))

    def compute_screening_gradient(
        self, indices: Array, coef: Array, multiplier: Array
    ) -> tuple[Array, Array, float]:
        """Return what `RowLoss.compute_screening_gradient` does."""
        gradient = self.evaluate_at(scatter_columns(coef, indices, self.gram.shape[1])).gradient
        return gradient * multiplier, 1.0, float(np.finfo(coef.dtype).eps)

    def compute_hessian(self, coef: Array, dtype: Any, floor_share: float = 0) -> Hessian:
        """Return the Gram matrix itself. The caller must not change it."""
        return Hessian(self.gram, get_namespace(coef).ones_like(self.null_value))


type Loss = RowLoss | GramLoss
