"""A quadratic model whose fixed-sign columns are eliminated by one Cholesky factor.

The working set is ordered as k eliminated columns F and then r border columns B. The sparsity term
is linear on F for as long as no coefficient there reaches 0 or a bound, so F is solved exactly, and
the proximal loop runs on the Schur complement H_BB - H_BF H_FF^-1 H_FB alone.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxreg.penalties.base import Interval, Penalty
from jaxreg.runtime.arrays import Array, get_namespace, is_eager
from jaxreg.runtime.linalg import (
    TriangularFactor,
    add_diagonal,
    factor_for_solves,
    get_diagonal,
    invert_positive_definite,
)
from jaxreg.solvers.losses import Hessian
from jaxreg.solvers.proximal_gradient import (
    Accuracy,
    pad_inverse,
    run_douglas_rachford,
    solve_proximal_subproblem,
)

# A column that F nearly explains keeps this share of its curvature in the preconditioner.
MIN_SCHUR_SHARE = 1e-4


class ModelStep(NamedTuple):
    """The minimizer of a quadratic model."""

    coef: Array  # (K, C, m)
    step_count: Array  # (K or 1, 1, 1)
    has_crossed: (
        Array | None
    )  # (K, C, k) an eliminated coefficient left its interval, and was clipped


class _Elimination(NamedTuple):
    cholesky: TriangularFactor  # (K, k, k) the lower factor L of H_FF
    coupling: Array  # (K, r, k) H_BF L^-T
    is_fixed: Array  # (K, 1, k); the other columns of F keep their coefficients
    slope: Array  # (K, C, k) of the sparsity term
    interval: Interval  # on which that slope holds


class SchurModel(NamedTuple):
    """The model that the C lambdas of each problem share."""

    elimination: _Elimination | None
    inverse: Array  # of P S P + I, for the Schur complement S
    preconditioner: Array  # (K, 1, r) P
    border_penalty: Penalty
    mean_curvature: Array  # (K, 1, 1) at the point of the Hessian
    is_lockstep: bool
    kernel_size: int | None

    def compute_step(
        self, coef: Array, gradient: Array, unit: Array, damping: Array, accuracy: Accuracy
    ) -> ModelStep:
        """Minimize the model around `coef`. `unit` (K, C, 1) is about the largest violation."""
        xp = get_namespace(coef)
        run_loop = partial(
            run_douglas_rachford,
            self.inverse,
            is_lockstep=self.is_lockstep,
            kernel_size=self.kernel_size,
        )
        solve_border = partial(
            solve_proximal_subproblem,
            run_loop,
            self.border_penalty,
            preconditioner=self.preconditioner,
            damping=damping,
            accuracy=accuracy,
        )
        if (fixed := self.elimination) is None:
            return ModelStep(*solve_border(coef, gradient), None)

        size, dtype = fixed.coupling.shape[2], fixed.coupling.dtype
        slope = (gradient[..., :size] + fixed.slope) * (fixed.is_fixed / unit)
        forward = fixed.cholesky.solve(slope.astype(dtype))
        reduced_gradient = gradient[..., size:] - unit * (forward @ fixed.coupling.mT)
        border, step_count = solve_border(coef[..., size:], reduced_gradient)
        border_step = ((border - coef[..., size:]) * (damping / unit)).astype(dtype)
        backward = fixed.cholesky.solve(forward + border_step @ fixed.coupling, True)
        unclipped = coef[..., :size] - (unit / damping) * backward
        clipped = xp.minimum(xp.maximum(unclipped, fixed.interval.lower), fixed.interval.upper)
        return ModelStep(
            xp.concatenate([clipped, border], axis=2), step_count, clipped != unclipped
        )


def _eliminate_columns(
    matrix: Array,
    penalty: Penalty,
    reference: Array,
    is_fixed: Array,
    dtype: Any,
    jitter: float,
    is_lockstep: bool,
) -> _Elimination:
    xp = get_namespace(reference)
    size = is_fixed.shape[2]
    block = matrix[:, :size, :size].astype(dtype)
    if not (is_eager(is_fixed) and is_fixed.all()):
        block = block * (is_fixed & is_fixed.mT)
    diagonal = get_diagonal(block)
    # The jitter keeps aliased columns solvable, and the next Newton step corrects for it.
    cholesky = factor_for_solves(
        add_diagonal(block, jitter * diagonal + (diagonal <= 0)), is_lockstep
    )
    coupling = cholesky.solve(matrix[:, size:, :size].astype(dtype) * is_fixed)
    interval = penalty.find_linear_interval(reference)
    interval = Interval(
        lower=xp.where(is_fixed, interval.lower[..., :size], -xp.inf),
        upper=xp.where(is_fixed, interval.upper[..., :size], xp.inf),
    )
    slope = penalty.compute_linear_slope(reference)[..., :size]
    return _Elimination(cholesky, coupling, is_fixed, slope, interval)


def build_schur_model(
    hessian: Hessian,
    penalty: Penalty,
    reference: Array,
    is_fixed: Array,
    shift: Array,
    dtype: Any,
    jitter: float,
    is_lockstep: bool,
    kernel_size: int | None,
) -> SchurModel:
    """Factor `hessian` in `dtype`, with the signs of `reference` (K, 1, m) where `is_fixed`.

    `is_fixed` (K, 1, k) marks columns without a ridge term. `shift` (K, 1, r) is each border
    column's Douglas-Rachford shift, relative to its curvature.
    """
    xp = get_namespace(reference)
    size = is_fixed.shape[2]
    matrix = hessian.matrix
    if len(matrix) < len(reference):
        matrix = xp.broadcast_to(matrix, (len(reference), *matrix.shape[1:]))
    schur = matrix[:, size:, size:].astype(dtype)
    curvature = get_diagonal(schur)
    elimination = None
    if size:
        elimination = _eliminate_columns(
            matrix, penalty, reference, is_fixed, dtype, jitter, is_lockstep
        )
        schur = schur - elimination.coupling @ elimination.coupling.mT
    border_penalty = penalty.slice_columns(size)
    diagonal = xp.maximum(get_diagonal(schur), MIN_SCHUR_SHARE * curvature)
    diagonal = shift * xp.where(diagonal > 0, diagonal, hessian.mean_curvature)
    if border_penalty.l2 is not None:
        diagonal = diagonal + border_penalty.l2[:, -1:]
    preconditioner = 1 / xp.sqrt(diagonal)
    rounded = preconditioner.astype(dtype)
    shifted = add_diagonal(schur * rounded * rounded.mT, xp.ones_like(rounded))
    inverse = pad_inverse(invert_positive_definite(shifted).astype(np.float32), kernel_size)
    return SchurModel(
        elimination,
        inverse,
        preconditioner,
        border_penalty,
        hessian.mean_curvature,
        is_lockstep,
        kernel_size,
    )
