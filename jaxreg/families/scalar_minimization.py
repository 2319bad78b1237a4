"""Minimize many convex functions of one variable, by Newton's method safeguarded with bisection."""

from collections.abc import Callable
from typing import NamedTuple

from jaxreg.runtime.arrays import Array, get_namespace, run_while_loop

MAX_STEP_COUNT = 200
# On an exponential, Newton's method gains one unit a step. Later steps alternate with bisection.
NEWTON_ONLY_STEP_COUNT = 50


class _State(NamedTuple):
    point: Array
    lower: Array
    upper: Array
    is_done: Array
    step_count: Array


def minimize_scalars(compute_slopes: Callable[[Array], tuple[Array, ...]], start: Array) -> Array:
    """Return the minimizers, shaped like `start`.

    `compute_slopes` returns the first and second derivatives, and the slope that counts as 0.
    """
    xp = get_namespace(start)
    eps = xp.finfo(start.dtype).eps

    def run_step(state: _State) -> _State:
        point = state.point
        slope, curvature, tolerance = compute_slopes(point)
        lower = xp.where(slope < 0, point, state.lower)
        upper = xp.where(slope > 0, point, state.upper)
        max_step = 4 + abs(point)
        step = xp.clip(xp.nan_to_num(-slope / abs(curvature)), -max_step, max_step)
        is_settled = ~(abs(slope) > tolerance) | (abs(step) <= 4 * eps * abs(point))
        is_bisection = (state.step_count >= NEWTON_ONLY_STEP_COUNT) & (state.step_count % 2 == 0)
        bisection_step = -xp.sign(slope) * xp.minimum(max_step, (upper - lower) / 2)
        trial = point + xp.where(is_bisection & ~is_settled, bisection_step, step)
        is_inside = (lower < trial) & (trial < upper)
        trial = xp.where(is_inside, trial, xp.where(is_settled, point, (lower + upper) / 2))
        is_settled |= abs(trial - point) <= 4 * eps * abs(point)
        point = xp.where(state.is_done, point, trial)
        return _State(point, lower, upper, state.is_done | is_settled, state.step_count + 1)

    def should_continue(state: _State) -> Array:
        return ~state.is_done.all() & (state.step_count < MAX_STEP_COUNT)

    initial = _State(start, start - xp.inf, start + xp.inf, xp.zeros_like(start, bool), 0)
    return run_while_loop(xp, should_continue, run_step, initial).point
