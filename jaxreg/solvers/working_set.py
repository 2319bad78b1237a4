"""Rank the columns, and choose from the ranking a working set and its border.

One priority for each column orders them all: first those that can be eliminated, then the other
nonzero ones by their margin from 0, and last the zero ones by their gradient over their penalty.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.penalties.base import Penalty
from jaxreg.runtime.arrays import (
    Array,
    find_largest,
    get_namespace,
    pad_axis,
    scatter_columns,
    take_columns,
)
from jaxreg.solvers.config import SolverConfig
from jaxreg.solvers.plans import IterationPlan

MAX_RATIO = 1e6
# The lowest priority of a column that is in use, keeps its sign, or can be eliminated.
USED_PRIORITY = 1e7
STABLE_PRIORITY = 2e7
FIXED_PRIORITY = 3e7
INTERCEPT_PRIORITY = 1e8


class Ranking(NamedTuple):
    """The columns of K problems, or of all of them if they are pooled."""

    priority: Array  # (K, d) float32
    fixed_count: Array  # (K, 1) the columns that can be eliminated
    used_count: Array  # (K, 1) those that must be in the working set
    required_count: Array  # (K, 1) those, and the candidates


class WorkingSet(NamedTuple):
    """m columns: k that are eliminated or frozen, and then the border of r."""

    indices: Array  # (K, m)
    is_fixed: Array  # (K, 1, k)
    shift: Array  # (K, 1, r) for the Douglas-Rachford step


def compute_margin(points: Array, change: Array, penalty: Penalty) -> Array:
    """Return how far (K, 1, m) all `points` (K, A, m) are from 0 and the bounds.

    The distance is in units of the mean absolute `change` (K, 1, m) of the nonzero coefficients.
    """
    xp = get_namespace(points)
    last = points[:, -1:]
    interval = penalty.find_linear_interval(last)
    lowest = points.min(axis=1, keepdims=True)
    highest = points.max(axis=1, keepdims=True)
    distance = xp.minimum(lowest - interval.lower, interval.upper - highest)
    # A coefficient that moves toward 0 is likely to go on, and may speed up.
    shrinkage = xp.maximum(-change * xp.sign(last), 0)
    is_nonzero = last != 0
    total_change = (abs(change) * is_nonzero).sum(axis=2, keepdims=True)
    typical_change = total_change / xp.maximum(is_nonzero.sum(axis=2, keepdims=True), 1)
    return (distance - shrinkage) / (typical_change + xp.finfo(points.dtype).tiny)


def rank_columns(
    indices: Array,
    is_used: Array,
    margin: Array,
    can_eliminate: Array,
    ratio: Array,
    is_required: Array,
    is_pooled: bool,
    config: SolverConfig,
) -> Ranking:
    """Rank all d columns.

    `is_used`, `margin` and `can_eliminate` (K, 1, m) describe the columns `indices`. `ratio`
    (K, 1, d) is at least 1 for a candidate, and `is_required` marks columns without an L1 term.
    """
    xp = get_namespace(margin)
    if is_pooled:
        is_used = is_used.any(axis=0, keepdims=True)
        margin = margin.min(axis=0, keepdims=True)
        can_eliminate = can_eliminate.all(axis=0, keepdims=True)
        ratio = ratio.max(axis=0, keepdims=True)
        is_required = is_required.any(axis=0, keepdims=True)
    is_stable = margin > config.fixed_margin
    order = 1 - 1 / (1 + xp.clip(margin, 0, 1e3))
    level = (1 + order + is_stable + (is_stable & can_eliminate)) * is_used
    used_priority = scatter_columns(
        (USED_PRIORITY * level).astype(np.float32), indices, ratio.shape[2]
    )
    priority = xp.maximum(used_priority, ratio.astype(np.float32))
    priority = xp.maximum(priority, is_required * np.float32(USED_PRIORITY))[:, 0]
    priority = xp.concatenate(
        [xp.full_like(priority[:, :1], INTERCEPT_PRIORITY), priority[:, 1:]], 1
    )

    def count_from(threshold: float) -> Array:
        return (priority >= threshold).sum(axis=1, keepdims=True, dtype=np.int32)

    # Far more columns look promising than ever enter, so growth is limited by the count in use.
    used_count = count_from(USED_PRIORITY)
    max_count = used_count + xp.minimum(used_count + 24, 2 * used_count // 5 + 64)
    required_count = xp.minimum(count_from(1), max_count)
    return Ranking(priority, count_from(FIXED_PRIORITY), used_count, required_count)


def select_working_set(ranking: Ranking, plan: IterationPlan, config: SolverConfig) -> WorkingSet:
    """Return the `plan.size` columns of highest priority, with the border last."""
    xp = get_namespace(ranking.priority)
    indices = find_largest(ranking.priority, plan.size)
    border_size = plan.border_size
    start = plan.size - border_size
    positions = xp.arange(plan.size)[None]
    is_fixed = xp.zeros((len(indices), 1, 0), bool)
    if start:
        # A border that is too small gives up its most stable columns, to make room for candidates.
        candidate_count = xp.minimum(ranking.required_count - ranking.used_count, border_size // 2)
        overflow_count = ranking.used_count + candidate_count - border_size
        fixed_count = xp.clip(xp.maximum(ranking.fixed_count, overflow_count), 1, start)
        source = xp.where(
            positions < start, positions + border_size, positions - start + fixed_count
        )
        source = xp.where(positions < fixed_count, positions, source)
        indices = take_columns(indices[:, None], source)[:, 0]
        is_fixed = (positions[:, :start] < fixed_count)[:, None]
    priority = take_columns(ranking.priority[:, None], indices[:, start:])
    stable_shift, uncertain_shift, inactive_shift = config.shifts
    shift = xp.where(priority > 1 / config.candidate_ratio, uncertain_shift, inactive_shift)
    shift = xp.where(priority >= STABLE_PRIORITY, stable_shift, shift).astype(np.float32)
    return WorkingSet(indices, is_fixed, shift)


def move_to_working_set(values: Array, old_indices: Array, new_indices: Array, size: int) -> Array:
    """Reorder `values` (K, A, m) for `new_indices` among `size` columns, with 0 in new columns."""
    xp = get_namespace(values)
    old_size = old_indices.shape[1]
    positions = xp.arange(old_size, dtype=np.int32)[None, None]
    table = scatter_columns(positions, old_indices, size, fill_value=old_size)
    return take_columns(pad_axis(values, old_size + 1), take_columns(table, new_indices)[:, 0])
