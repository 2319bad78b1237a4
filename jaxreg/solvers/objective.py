"""The compiled loss: its weighted sums and its gradient in the predictor, for folds x lambdas."""

from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from jaxreg.families.base import Family, Response
from jaxreg.runtime.arrays import (
    Array,
    apply_weights,
    compute_batch_size,
    compute_dot,
    is_eager,
    pad_axis,
)
from jaxreg.runtime.compilation import kernel

# The row counts for which the kernel is compiled, whatever n is.
TILE_SIZES = (128, 256, 384, 512, 640, 768, 1024, 1280, 1536, 1792, 2048)
# NumPy takes less time than a compilation for one lambda, or for so few entries in all blocks.
# Evaluations with sums are the rarer ones, and their kernel is the slower to compile.
MIN_KERNEL_PREDICTORS = 8
MIN_KERNEL_ENTRIES = {False: 2**13, True: 2**16}


class RowSums(NamedTuple):
    """A weighted loss on a block of R rows."""

    value: Array  # (K, C, 1); this and `curvature` may be None
    curvature: Array  # (K, C, 1) the trace of the Hessian in the predictor
    gradient: Array  # (K, C, Q, R)


def _sum_rows(weights: Array, values: Array, can_overflow: bool) -> Array:
    if can_overflow:
        return apply_weights(weights, values).sum(axis=(2, 3))[..., None]
    return compute_dot(values, weights).sum(axis=2)


def _compute_sums(
    family: Family, response: Response, weights: Array, eta: Array, with_sums: bool
) -> RowSums:
    weights = weights[:, None, None]
    if family.is_quadratic:
        residual = eta - response.expand_axes().y
        gradient = weights * residual
        value = 0.5 * compute_dot(gradient, residual)[:, :, 0]
        return RowSums(value, 0 * value + weights.sum(axis=3), gradient)
    terms = family.compute_newton_terms(response.expand_axes(), eta)
    can_overflow = not family.has_zero_minimum
    gradient = apply_weights(weights, terms.gradient) if can_overflow else weights * terms.gradient
    if not with_sums:
        return RowSums(None, None, gradient)
    value = _sum_rows(weights, terms.loss, can_overflow)
    return RowSums(value, _sum_rows(weights, terms.curvature, can_overflow), gradient)


evaluate_tile = kernel("with_sums")(_compute_sums)


def get_tile_size(row_count: int) -> int:
    """Return the kernel's row count for the fewest equal tiles that cover `row_count` rows."""
    needed_size = compute_batch_size(row_count, TILE_SIZES[-1])
    return next(size for size in TILE_SIZES if size >= needed_size)


def _evaluate_on_host(
    family: Family, arrays: tuple[Response, Array, Array], with_sums: bool, size: int
) -> RowSums:
    row_count = arrays[2].shape[3]
    if row_count == size:
        return evaluate_tile.run_on_host(family, *arrays, with_sums)

    def evaluate_from(start: int) -> RowSums:
        tile = jax.tree.map(
            lambda values: pad_axis(values[..., start : start + size], size), arrays
        )
        sums = evaluate_tile.run_on_host(family, *tile, with_sums)
        return sums._replace(gradient=sums.gradient[..., : row_count - start])

    if row_count < size:
        return evaluate_from(0)
    values, curvatures, gradients = zip(*map(evaluate_from, range(0, row_count, size)), strict=True)
    gradient = np.concatenate(gradients, axis=3)
    if not with_sums:
        return RowSums(None, None, gradient)
    return RowSums(sum(values), sum(curvatures), gradient)


def evaluate_rows(
    family: Family, response: Response, weights: Array, eta: Array, row_count: int, with_sums: bool
) -> RowSums:
    """Evaluate the loss at `eta` (K, C, Q, R) with `weights` (K, R), for R of `row_count` rows.

    The gradient alone, without `with_sums`, takes a third of the time.
    """
    if not is_eager(eta):
        sums = _compute_sums(family, response, weights, eta, with_sums)
        # XLA's CPU backend would fuse the gradient into the next product, which is far slower.
        return sums._replace(gradient=lax.optimization_barrier(sums.gradient))
    predictor_count = eta.shape[1] * eta.shape[2]
    is_small = len(eta) * predictor_count * row_count < MIN_KERNEL_ENTRIES[with_sums]
    if family.is_quadratic or predictor_count < MIN_KERNEL_PREDICTORS or is_small:
        return _compute_sums(family, response, weights, eta, with_sums)
    return _evaluate_on_host(family, (response, weights, eta), with_sums, get_tile_size(row_count))
