"""Cut descending lambdas into chunks, and extrapolate from one chunk to the next."""

from typing import NamedTuple

import numpy as np

from jaxreg.runtime.arrays import Array, get_namespace, take_columns
from jaxreg.solvers.config import SolverConfig
from jaxreg.solvers.plans import IterationPlan

MAX_EXTRAPOLATION = 30.0  # in steps of the last spacing
MAX_CONTINUATION_COUNT = 10  # about so many steps cover any fall in lambda


class PathInputs(NamedTuple):
    """What K problems are asked."""

    lambdas: Array  # (K, L) positive and descending, and then any padding
    lambda_count: Array
    l1_ratio: Array  # (K or 1, 1, 1)
    tol: Array
    max_iter: Array  # a scalar, or (K, 1, 1)


class LambdaChunk(NamedTuple):
    """The lambdas that each of K problems solves together."""

    lambdas: Array  # (K, C, 1) descending; the last may repeat
    position: Array  # (K, 1, 1) in the grid, of the first
    count: Array  # (K, 1, 1) how many belong to the grid; 0 for a continuation step


def select_next_chunk(
    inputs: PathInputs, chunk: LambdaChunk, plan: IterationPlan, config: SolverConfig
) -> LambdaChunk:
    """Return the chunk that follows `chunk`. Past the end it keeps its lambdas."""
    grid = inputs.lambdas
    xp = get_namespace(grid)
    position = chunk.position + chunk.count
    positions = position + xp.arange(plan.chunk_size, dtype=np.int32)[:, None]
    lambdas = take_columns(grid[:, None], xp.minimum(positions[..., 0], inputs.lambda_count - 1)).mT
    first = lambdas[:, :1]
    is_included = positions < inputs.lambda_count
    if plan.limits_chunk_span:
        is_included &= lambdas * config.max_chunk_span >= first
        lambdas = xp.maximum(
            lambdas, xp.where(is_included, lambdas, first).min(axis=1, keepdims=True)
        )
    count = is_included.sum(axis=1, keepdims=True, dtype=np.int32)
    if plan.uses_continuation:
        # A cold start far down a wide path would put far more than n columns in the working set.
        last = chunk.lambdas[:, -1:]
        exponent = 1 / MAX_CONTINUATION_COUNT
        ratio = xp.maximum(last**exponent / first**exponent, config.continuation_ratio)
        is_far = last / ratio > 1.5 * first
        lambdas = xp.where(is_far, last / ratio, lambdas)
        count = xp.where(is_far, 0, count)
    return LambdaChunk(
        xp.where(position < inputs.lambda_count, lambdas, chunk.lambdas), position, count
    )


def compute_extrapolation_weights(known: Array, targets: Array, is_linear: bool) -> Array:
    """Return weights (K, A, C) that continue values at `known` (K, C, 1) to `targets` (K, A, 1).

    They follow the line through the last two distinct lambdas. A squared loss has a piecewise
    linear path, and another one is closer to linear in the square root of lambda.
    """
    xp = get_namespace(known)
    if not is_linear:
        known, targets = xp.sqrt(known), xp.sqrt(targets)
    positions = xp.arange(known.shape[1])[None, None]
    last = known[:, -1:]
    is_previous = positions == (known > last).sum(axis=1, keepdims=True) - 1
    spacing = (is_previous * (known - last).mT).sum(axis=2, keepdims=True)
    distance = xp.clip(
        (last - targets) / xp.where(spacing > 0, spacing, xp.inf), 0, MAX_EXTRAPOLATION
    )
    return (1 + distance) * (positions == known.shape[1] - 1) - distance * is_previous
