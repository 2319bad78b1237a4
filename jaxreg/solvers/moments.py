"""The column means, variances and Gram matrices of K folds, from about one pass over X."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jaxreg.matrices.base import DesignMatrix
from jaxreg.runtime.arrays import Array, get_namespace, map_range, run_branch
from jaxreg.runtime.linalg import get_diagonal
from jaxreg.solvers.config import SolverConfig

# A smaller variance, as a share of the mean square, has lost too many digits to cancellation.
MIN_VARIANCE_SHARE = 1e-3
# Up to this many operations, each fold makes a shifted copy of X of its own.
MAX_DIRECT_OPERATIONS = 2**17
# A Gram matrix repays its cost up to this many columns, plus so many for each fit.
GRAM_BASE_COLUMNS = 512
GRAM_COLUMNS_PER_FIT = 8


class Moments(NamedTuple):
    """Weighted moments of the q columns."""

    mean: Array  # (K, 1, q)
    variance: Array  # (K, 1, q)
    gram: Array | None  # (K, q, q) about the means if there is an intercept, and else about 0


def should_precompute_gram(shape: tuple[int, ...], fit_count: int, config: SolverConfig) -> bool:
    """Return whether `fit_count` squared-loss fits on X of `shape` are faster on a Gram matrix."""
    row_count, column_count = shape
    max_columns = GRAM_BASE_COLUMNS + GRAM_COLUMNS_PER_FIT * fit_count
    return column_count <= min(config.max_gram_aspect * row_count, max_columns)


def _compute_fold_grams(X: DesignMatrix, weights: Array, map_parts: Callable) -> Array:
    """Return X' diag(w) X (K, q, q) for each row w of `weights` (K, n).

    If no row has less than its largest weight in two folds, as in cross-validation, X splits into
    one part for each fold and a common one. A fold adds the parts of the others, so that nothing is
    subtracted and an outlier among its held-out rows cannot disturb it.
    """
    xp = get_namespace(weights)
    count = len(weights)
    is_partition = (weights != weights.max(axis=0)).sum(axis=0, dtype=xp.int16).max() <= 1
    identity = xp.eye(count, count + 1, dtype=weights.dtype)
    mixing = xp.where(is_partition, 1 - identity, identity) / weights.sum(axis=1, keepdims=True)

    def compute_block(block: DesignMatrix, block_weights: Array) -> Array:
        return block.compute_gram(block_weights, None, weights.dtype)[0]

    def compute_partition(partition: DesignMatrix, fold_weights: Array) -> Array:
        largest = fold_weights.max(axis=0)
        common = fold_weights.min(axis=0) * is_partition

        def compute_part(index: Array) -> Array:
            fold = fold_weights[xp.minimum(index, count - 1)]
            part = xp.where(index == count, common, xp.where(is_partition, largest - fold, fold))
            return partition.reduce_weighted_rows(compute_block, part[None])

        parts = map_parts(compute_part, count + 1)
        return (mixing @ parts.reshape(count + 1, -1)).reshape(count, *parts.shape[1:])

    return X.reduce_partitions(compute_partition, weights)


def compute_moments(
    X: DesignMatrix,
    weights: Array,
    fit_intercept: Array,
    with_gram: bool,
    map_parts: Callable | None = None,
) -> Moments:
    """Return the moments under `weights` (K, n), which must be on one scale.

    `map_parts(function, count)` may run the Gram matrices' parts on threads.
    """
    xp = get_namespace(weights)
    row_count, column_count = X.shape
    is_feature = xp.arange(column_count) > 0
    total = weights.sum(axis=1, keepdims=True)

    def compute_mean() -> Array:
        return X.rmatvec(weights[:, None]) / total[:, None]

    def compute_about_row() -> tuple[Array, Array, Array]:
        """Shift each fold by its row of most weight, which leaves a constant column exactly 0."""
        is_heaviest = xp.arange(row_count) == weights.argmax(axis=1)[:, None]
        shift = X.rmatvec(is_heaviest[:, None].astype(weights.dtype)) * is_feature
        if with_gram:
            second = X.compute_gram(weights / total, shift, weights.dtype)
            return shift, second[:, :1], second
        squares = X.compute_square_sums(weights[:, None], shift) / total[:, None]
        return shift, compute_mean() - shift, squares

    def get_squares(second: Array) -> Array:
        return get_diagonal(second) if with_gram else second

    operations = len(weights) * row_count * column_count
    if X.is_contiguous and (operations <= MAX_DIRECT_OPERATIONS or not X.is_shared):
        shift, first, second = compute_about_row()
    else:
        if with_gram:
            second = _compute_fold_grams(X, weights, map_parts or partial(map_range, xp))
            first = second[:, :1]
        else:
            second = X.compute_square_sums(weights[:, None], None) / total[:, None]
            first = compute_mean()
        is_accurate = (
            first**2 * is_feature <= (1 - MIN_VARIANCE_SHARE) * get_squares(second)
        ).all()
        about_zero = (xp.zeros_like(first), first, second)
        shift, first, second = run_branch(is_accurate, lambda: about_zero, compute_about_row)

    mean = shift + first
    variance = xp.maximum(get_squares(second) - first**2, 0) * is_feature
    if not with_gram:
        return Moments(mean, variance, None)
    uncentered = xp.where(fit_intercept & is_feature, 0, mean)
    left = xp.concatenate([uncentered, -first], axis=1)
    second += left.mT @ xp.concatenate([uncentered, first], axis=1)
    return Moments(mean, variance, second)
