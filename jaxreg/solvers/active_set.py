"""The exact minimum of one quadratic model with L1 terms and bounds, by a primal active-set method.

Each step solves the Newton system on the support, and stops at the first 0 or bound that it meets.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.penalties.base import Penalty
from jaxreg.runtime.arrays import (
    Array,
    compute_reciprocal,
    find_indices,
    get_namespace,
    is_eager,
    run_while_loop,
    scatter_columns,
)
from jaxreg.solvers.factorization import HessianRoot, compute_pseudo_inverse
from jaxreg.solvers.kkt import ROUNDING_ULPS


class _State(NamedTuple):
    coef: Array  # (1, 1, m)
    gradient: Array  # of the model's smooth part
    is_entering: Array
    is_barred: Array  # it entered on a violation that was only rounding error
    is_done: Array
    step_count: Array


def _compute_direction(
    root: HessianRoot, support: Array, gradient: Array, slope: Array
) -> tuple[Array, Array]:
    """Return the Newton step (1, 1, m) on `support`, or a ray and True if there is no minimum."""
    xp = get_namespace(gradient)
    indices = find_indices(support[0, 0])

    def restrict_columns(values: Array) -> Array:
        return values[..., indices[0]] if is_eager(values) else values

    scale = restrict_columns(compute_reciprocal(root.length) * support[0, 0])
    matrix = restrict_columns(root.matrix) * (scale > 0)
    inverse = compute_pseudo_inverse(matrix, restrict_columns(root.magnitude) * (scale > 0))
    slope = restrict_columns(slope) * scale
    step = (
        -((restrict_columns(gradient) * scale + slope) @ inverse.directions.T) @ inverse.directions
    )
    # The loss is flat along the null space, so there only the L1 term can fall.
    null_slope = slope - (slope @ inverse.row_space.T) @ inverse.row_space
    is_ray = abs(null_slope).max() > xp.finfo(slope.dtype).eps ** 0.5 * abs(slope).max()
    direction = xp.where(is_ray, -null_slope, step) * scale
    if is_eager(direction):
        direction = scatter_columns(direction, indices, len(root.length))
    return direction, is_ray


def solve_active_set(
    root: HessianRoot,
    penalty: Penalty,
    coef: Array,
    gradient: Array,
    residual_norm: Array,
    max_step_count: Array,
) -> tuple[Array, Array]:
    """Minimize the model around `coef` (1, 1, m). Returns the minimizer and the step count.

    `root` and `gradient` include any ridge term, and `penalty` has none. The rounding error of
    `gradient` is relative to `residual_norm`.
    """
    xp = get_namespace(coef)
    ulps = ROUNDING_ULPS * float(xp.finfo(coef.dtype).eps)
    is_usable = root.length > 0

    def is_interior(point: Array) -> Array:
        interval = penalty.find_linear_interval(point)
        return (interval.lower < point) & (point < interval.upper)

    def run_step(state: _State) -> _State:
        point = state.coef
        support = (is_interior(point) | state.is_entering) & is_usable
        reference = xp.where(state.is_entering & (point == 0), -state.gradient, point)
        slope = penalty.compute_linear_slope(reference)
        direction, is_ray = _compute_direction(root, support, state.gradient, slope)

        interval = penalty.find_linear_interval(reference)
        limit = xp.where(direction > 0, interval.upper, interval.lower)
        max_lengths = xp.where(direction != 0, (limit - point) / direction, xp.inf)
        length = max_lengths.min()
        length = xp.where(is_ray & xp.isfinite(length), length, xp.minimum(length, 1))
        point = xp.where(max_lengths <= length, limit, point + length * direction)
        is_stationary = ~is_ray & (length == 1)
        is_barred = state.is_barred | (state.is_entering & (length == 0))

        change = (point - coef) * root.length
        new_gradient = gradient + (change @ root.matrix.T) @ root.matrix * root.length
        roundoff = ulps * (residual_norm + penalty.l1 + abs(change).sum() * root.length)
        violation = penalty.compute_kkt_violation(point, new_gradient)
        is_candidate = is_usable & ~is_barred & ~is_interior(point) & (violation > roundoff)
        # A column that enters at the support's own minimum is sure to move the right way.
        score = is_candidate * violation * compute_reciprocal(root.length)
        is_entering = is_stationary & is_candidate & (xp.arange(len(is_usable)) == score.argmax())
        is_done = (is_stationary & ~is_entering.any()) | xp.isnan(length)
        return _State(point, new_gradient, is_entering, is_barred, is_done, state.step_count + 1)

    def should_continue(state: _State) -> Array:
        return ~state.is_done & (state.step_count < max_step_count)

    is_false = xp.zeros(coef.shape, bool)
    initial = _State(coef, gradient, is_false, is_false, xp.asarray(False), xp.zeros((), np.int32))
    result = run_while_loop(xp, should_continue, run_step, initial)
    return result.coef, result.step_count
