"""All that K problems need apart from lambda: standardized loss, penalty and null model."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxreg.families.base import Family, Response
from jaxreg.matrices.base import DesignMatrix
from jaxreg.penalties.base import Interval, Penalty
from jaxreg.penalties.elastic_net import ElasticNetPenalty
from jaxreg.runtime.arrays import (
    Array,
    apply_weights,
    compute_reciprocal,
    get_namespace,
    take_columns,
    take_problem,
)
from jaxreg.solvers.kkt import ROUNDING_ULPS, ToleranceScale
from jaxreg.solvers.losses import GramLoss, Loss, LossEvaluation, RowLoss
from jaxreg.solvers.moments import Moments

# A column whose standard deviation is within this many roundings of its mean is constant.
CONSTANT_ULPS = 4
ORIGIN_SAMPLE_SIZE = 15  # the rows whose median is subtracted from X


class ColumnSettings(NamedTuple):
    """What the caller asked of each column (K, 1, q). X holds it as x / column_scale - origin."""

    penalty_factor: Array  # 0 for the constant
    origin: Array
    column_scale: Array
    bounds: Interval | None  # on the coefficients of X as it is held
    standardize: Array  # (1, 1, 1)
    fit_intercept: Array  # (1, 1, 1)


class ColumnInfo(NamedTuple):
    """Facts (K, 1, d) about each standardized column."""

    is_usable: Array  # it may have a coefficient
    magnitude: Array  # of its entries in X, which the solver's rounding is relative to
    data_magnitude: (
        Array  # of its entries in the caller's data, which their rounding is relative to
    )


class Problem(NamedTuple):
    """K problems. Every array has a leading axis of K, or of 1 if they share it."""

    loss: RowLoss
    gram: GramLoss | None  # the same loss, where a Gram matrix is faster
    penalty: Penalty  # at unit strength
    columns: ColumnInfo
    scale: ToleranceScale
    null_coef: Array  # (K, 1, d) the intercept-only model
    null_gradient: Array  # (K, 1, d)

    @property
    def fastest_loss(self) -> Loss:
        """The Gram form of the loss if there is one."""
        return self.loss if self.gram is None else self.gram

    @property
    def is_free(self) -> Array:
        """Which columns (K, 1, d) are usable and unpenalized, as the intercept is."""
        return self.columns.is_usable & (self.penalty.l1 == 0)

    def take_columns(self, indices: Array) -> Problem:
        """Keep the coefficients `indices` (K, m)."""
        columns, null_coef, null_gradient = jax.tree.map(
            lambda values: take_columns(values, indices),
            (self.columns, self.null_coef, self.null_gradient),
        )
        return Problem(
            loss=self.loss.take_columns(indices, copy_columns=self.gram is None),
            gram=None if self.gram is None else self.gram.take_columns(indices),
            penalty=self.penalty.take_columns(indices),
            columns=columns,
            scale=self.scale,
            null_coef=null_coef,
            null_gradient=null_gradient,
        )


def _is_always_shared(node: Any) -> bool:
    return isinstance(node, Family) or (isinstance(node, DesignMatrix) and not node.is_contiguous)


def _map_problem_arrays[Tree](function: Callable[[Array], Array], tree: Tree) -> Tree:
    """Apply `function` to the arrays of `tree` that have a problem axis."""
    return jax.tree.map(
        lambda node: node if _is_always_shared(node) else function(node),
        tree,
        is_leaf=_is_always_shared,
    )


def select_problem[Tree](tree: Tree, index: Array) -> Tree:
    """Return problem `index` of a batch, as a batch of one."""
    return _map_problem_arrays(lambda values: take_problem(values, index), tree)


def take_problems[Tree](tree: Tree, indices: Array | slice) -> Tree:
    """Return the problems `indices` of a batch. An array that all of them share is not copied."""
    return _map_problem_arrays(lambda values: values[indices] if len(values) > 1 else values, tree)


def stack_problems(problems: list[Problem]) -> Problem:
    """Join batches of one problem, each with a dense X of its own."""
    xp = get_namespace(problems[0].null_coef)
    return jax.tree.map(
        lambda *nodes: nodes[0] if _is_always_shared(nodes[0]) else xp.concatenate(nodes),
        *problems,
        is_leaf=_is_always_shared,
    )


def compute_deviation(moments: Moments, origin: Array) -> Array:
    """Return the standard deviations (K, 1, q), with exactly 0 for a constant column."""
    xp = get_namespace(origin)
    deviation = xp.sqrt(moments.variance)
    magnitude = abs(origin + moments.mean) + abs(moments.mean)
    return deviation * (deviation > CONSTANT_ULPS * xp.finfo(origin.dtype).eps * magnitude)


def _build_tolerance_scale(
    loss: RowLoss, intercept: Array, null: LossEvaluation, usable_count: Array
) -> ToleranceScale:
    xp = get_namespace(intercept)
    zeros = xp.zeros_like(null.value)
    free_singular_value = xp.sqrt(null.mean_curvature / loss.family.predictor_count)
    scale = ToleranceScale(null.value, usable_count, zeros + 1, zeros, zeros, free_singular_value)
    response = loss.response.expand_axes()
    if response.saturated_loss is None:
        return scale

    def average_rows(values: Array) -> Array:
        return apply_weights(loss.weights[:, None, None], values).sum(axis=3)

    eps = float(xp.finfo(zeros.dtype).eps)
    offset = xp.zeros_like(response.y) if response.offset is None else response.offset
    gradient = loss.family.compute_derivatives(
        response.y, offset + intercept[:, None, :, None]
    ).gradient
    curvature = average_rows(gradient**2) * compute_reciprocal(2 * null.value)
    roundoff = ROUNDING_ULPS * eps * average_rows(abs(response.saturated_loss))
    return scale._replace(
        typical_curvature=xp.where(curvature > 0, curvature, null.mean_curvature + eps),
        loss_roundoff=roundoff + eps ** (2 / 3) * null.value,
        offset_magnitude=average_rows(abs(offset)) + loss.family.has_counts,
    )


def add_null_model(problem: Problem, response: Response) -> Problem:
    """Return `problem` for `response`, with its intercept-only model and tolerance scale."""
    loss = problem.loss._replace(response=response)
    xp = get_namespace(loss.weights)
    is_usable = problem.columns.is_usable
    intercept = xp.where(is_usable[:, 0, :1], loss.family.fit_intercept(response, loss.weights), 0)
    is_constant = xp.arange(loss.X.shape[1]) == 0
    null_coef = xp.where(is_constant, intercept[..., None], 0).reshape(len(intercept), 1, -1)
    null = loss.evaluate_at(null_coef)
    usable_count = xp.maximum(is_usable.sum(axis=2, keepdims=True), 1).astype(null_coef.dtype)
    scale = _build_tolerance_scale(loss, intercept, null, usable_count)
    # An offset may leave nothing to explain, and the gradient is then only rounding error.
    null_gradient = xp.where(null.value > scale.loss_roundoff, null.gradient, 0)
    gram = problem.gram and GramLoss(problem.gram.gram, null_coef, null_gradient, null.value)
    return problem._replace(
        loss=loss, gram=gram, scale=scale, null_coef=null_coef, null_gradient=null_gradient
    )


class Standardization(NamedTuple):
    """The columns of K folds, and the penalty on their standardized coefficients."""

    center: Array  # (K, 1, q)
    inverse_scale: Array  # (K, 1, q)
    penalty: Penalty
    columns: ColumnInfo


def standardize_columns(
    family: Family, moments: Moments, settings: ColumnSettings
) -> Standardization:
    """Center and scale each column, and exclude those that are constant or have no freedom."""
    xp = get_namespace(moments.mean)
    is_feature = xp.arange(moments.mean.shape[2]) > 0
    deviation = compute_deviation(moments, settings.origin)
    center = xp.where(settings.fit_intercept & is_feature, moments.mean, 0)
    spread = xp.where(
        is_feature, xp.hypot(deviation, moments.mean - center), settings.fit_intercept
    )
    is_usable = (spread > 0) & xp.isfinite(settings.penalty_factor)
    if settings.bounds is not None:
        is_usable &= settings.bounds.lower < settings.bounds.upper
    spread = xp.where(is_usable, spread, 1)
    inverse_scale = is_usable / spread

    max_strength = float(xp.finfo(spread.dtype).max) ** 0.75
    penalty_scale = xp.where(settings.standardize, deviation, 1 / settings.column_scale) / spread
    factor = xp.where(is_usable, settings.penalty_factor, 0)
    penalty_scale = xp.minimum(penalty_scale, max_strength)
    l1 = xp.minimum(factor * penalty_scale, max_strength)

    def repeat_for_classes(values: Array) -> Array:
        return xp.tile(values, (1, 1, family.n_classes)) if family.is_multiclass else values

    def penalize_excluded(strengths: Array) -> Array:
        # An excluded column is all zeros, and any positive strength keeps its coefficient at 0.
        largest = xp.maximum(strengths.max(axis=2, keepdims=True), 1)
        return repeat_for_classes(xp.where(is_usable, strengths, largest))

    penalty = ElasticNetPenalty(
        l1=penalize_excluded(l1),
        l2=penalize_excluded(xp.minimum(l1 * penalty_scale, max_strength)),
        bounds=jax.tree.map(lambda bound: repeat_for_classes(bound * spread), settings.bounds),
    )
    columns = ColumnInfo(
        is_usable=repeat_for_classes(is_usable),
        magnitude=repeat_for_classes(1 + abs(center) * inverse_scale),
        data_magnitude=repeat_for_classes(abs(settings.origin + center) * inverse_scale),
    )
    return Standardization(center, inverse_scale, penalty, columns)


def restore_bounds(raw: Array, coef: Array, bounds: Interval | None, raw_bounds: Any) -> Array:
    """Put `raw`, the unstandardized `coef`, on the `raw_bounds` where that is on `bounds`."""
    if bounds is None:
        return raw
    xp = get_namespace(raw)
    raw = xp.where(coef == bounds.lower, raw_bounds.lower, raw)
    raw = xp.where(coef == bounds.upper, raw_bounds.upper, raw)
    return xp.clip(raw, raw_bounds.lower, raw_bounds.upper)


def remove_class_shifts(coef: Array, is_free: Array, class_count: int) -> Array:
    """Make `coef` (..., Q q) sum to 0 over the classes where all are `is_free`. No fit changes."""
    if class_count == 1:
        return coef
    by_class = coef.reshape(*coef.shape[:-1], class_count, -1)
    is_free = is_free.reshape(*is_free.shape[:-1], class_count, -1).all(axis=-2, keepdims=True)
    return (by_class - is_free * by_class.mean(axis=-2, keepdims=True)).reshape(coef.shape)


def is_unbounded(penalty: Penalty) -> Array:
    """Return which coefficients have no bound."""
    if penalty.bounds is None:
        return True
    return (penalty.bounds.lower == -math.inf) & (penalty.bounds.upper == math.inf)


def build_problem(
    X: DesignMatrix,
    family: Family,
    response: Response,
    weights: Array,
    moments: Moments,
    settings: ColumnSettings,
) -> Problem:
    """Standardize K folds with `weights` (K, n). A NumPy Gram matrix is scaled in place."""
    center, inverse_scale, penalty, columns = standardize_columns(family, moments, settings)
    gram = None
    if (matrix := moments.gram) is not None:
        matrix *= inverse_scale
        matrix *= inverse_scale.mT
        gram = GramLoss(matrix, None, None, None)
    shares = weights / weights.sum(axis=1, keepdims=True)
    loss = RowLoss(X, family, response, shares, center, inverse_scale)
    return add_null_model(Problem._make((loss, gram, penalty, columns, None, None, None)), response)
