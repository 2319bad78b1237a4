"""Unpenalized fits on all rows, for subsets of the columns: one exactly, or a step's candidates.

A point is a vector (p + 1,): the coefficients of the prepared X, and last the centered intercept.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxreg.drivers.batches import build_fold_batch
from jaxreg.drivers.prepared_data import PreparedData
from jaxreg.drivers.span import CenteredRoot, Span
from jaxreg.drivers.task import ALL_ROWS, FitStatus
from jaxreg.drivers.unpenalized import convert_to_fits, fit_columns
from jaxreg.errors import SeparationError
from jaxreg.runtime.arrays import Array, compute_reciprocal, pad_axis
from jaxreg.runtime.compilation import kernel
from jaxreg.solvers.factorization import RANK_ULPS, HessianRoot, compute_hessian_root
from jaxreg.solvers.losses import LossEvaluation, RowLoss

# The candidates in one pass over X.
HOST_CANDIDATE_COUNT = 16
ACCELERATOR_CANDIDATE_COUNT = 256
MAX_BFGS_STEP_COUNT = 40
CANDIDATE_TOL = 1e-12  # the share of its loss that a candidate may still have to gain
EXACT_FIT_SHARE = 1e-26  # a loss below this share of the null model's is only rounding error

_compute_hessian_root = kernel()(compute_hessian_root)


@kernel()
def _evaluate_loss(loss: RowLoss, coef: Array) -> LossEvaluation:
    return loss.evaluate_at(coef)


class SubsetFit(NamedTuple):
    """An exact fit on some columns."""

    point: np.ndarray
    loss: float
    status: FitStatus  # (1, 1)
    root: CenteredRoot


class Candidates(NamedTuple):
    """C fitted models."""

    points: np.ndarray  # (C, p + 1)
    losses: np.ndarray  # (C,)
    ranks: np.ndarray  # (C,) without the intercept


def _run_bfgs(
    evaluate: Callable[[np.ndarray], tuple],
    apply_preconditioner: Callable,
    points: np.ndarray,
    min_loss: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Minimize from each of `points` (C, p + 1). Returns them, their losses and which converged."""
    losses, gradients = evaluate(points)
    secants: list[tuple] = []
    length = np.ones((len(points), 1))
    for _ in range(MAX_BFGS_STEP_COUNT):
        residual = gradients.copy()
        coefficients = []
        for move, change, rate in reversed(secants):
            coefficients.append(rate * np.vecdot(move, residual)[:, None])
            residual -= coefficients[-1] * change
        step = apply_preconditioner(residual)
        for (move, change, rate), coefficient in zip(secants, reversed(coefficients), strict=True):
            step += (coefficient - rate * np.vecdot(change, step)[:, None]) * move
        is_pending = np.vecdot(step, gradients) > CANDIDATE_TOL * losses + min_loss
        if not is_pending.any():
            break
        move = -length * step * is_pending[:, None]
        new_losses, new_gradients = losses.copy(), gradients.copy()
        new_losses[is_pending], new_gradients[is_pending] = evaluate((points + move)[is_pending])
        curvature = np.vecdot(move, new_gradients - gradients)[:, None]
        secants.append(
            (move, new_gradients - gradients, 1 / np.where(curvature > 0, curvature, np.inf))
        )
        is_lower = new_losses <= losses
        points[is_lower] += move[is_lower]
        losses[is_lower] = new_losses[is_lower]
        gradients[is_lower] = new_gradients[is_lower]
        length = np.where(is_lower[:, None], 1, length / 2)
    return points, np.maximum(losses, min_loss), ~is_pending


class Subsets:
    """Fits on subsets of the columns. Its methods must run on a worker."""

    def __init__(self, data: PreparedData) -> None:
        self.data = data
        self._batch = build_fold_batch(data, [ALL_ROWS], with_gram=False)
        summary = self._batch.summary
        self._features = np.s_[1 : 1 + data.task.X.shape[1]]
        self.is_usable = summary.columns.is_usable[0, 0, self._features]
        self.mean = summary.loss.center[0, 0, self._features]
        self._inverse_scale = summary.loss.inverse_scale[0, 0, self._features]
        self._spread = compute_reciprocal(self._inverse_scale)
        self.null_point = np.append(np.zeros_like(self.mean), summary.null_coef[0, 0, 0])

    def _standardize_points(self, points: np.ndarray) -> np.ndarray:
        """Return `points` (C, p + 1) as standardized coefficients (1, C, d)."""
        coef = np.column_stack([points[:, -1], points[:, :-1] * self._spread])
        return pad_axis(coef, self.data.X.shape[1])[None]

    def _center_root(self, root: HessianRoot) -> CenteredRoot:
        """Eliminate the intercept, and undo the standardizing."""
        constant = root.matrix[:, :1]
        curvature = float(root.length[0] ** 2 or 1)
        overlap = (constant.T @ root.matrix)[0, self._features]
        matrix = root.matrix[:, self._features] - constant * overlap
        length, magnitude = root.length[self._features], root.magnitude[self._features]
        remainder = np.linalg.norm(matrix, axis=0)
        # Columns get unit length, unless all that is left of one is rounding error.
        factor = compute_reciprocal(
            remainder * (remainder > RANK_ULPS * np.finfo(float).eps * magnitude)
        )
        return CenteredRoot(
            matrix=matrix * factor,
            scale=factor * np.sqrt(curvature) * compute_reciprocal(length) * self._inverse_scale,
            center=self.mean + overlap * length / np.sqrt(curvature) * self._spread,
            magnitude=magnitude * factor,
            curvature=curvature,
        )

    def _fit_columns(self, mask: np.ndarray) -> SubsetFit:
        batch = self._batch
        is_used = pad_axis(
            np.append(self.data.task.fit_intercept, mask & self.is_usable), self.data.X.shape[1]
        )
        result = fit_columns(batch, 0, batch.problem, is_used[None, None], size=len(is_used))
        fits = convert_to_fits(batch, range(1), result, is_used[None, None])
        coef = fits.coef[0, 0]
        point = np.append(coef[self._features] * self._inverse_scale, coef[0])
        loss = float(result.iterate.evaluation.value[0, 0, 0])
        return SubsetFit(point, loss, fits.status, self._center_root(result.root))

    def compute_span(self, root: CenteredRoot, mask: np.ndarray) -> Span:
        """Return the span of the columns in `mask`, judged to the precision that X came in."""
        magnitude = np.abs(self.data.transform.origin + self.mean) + self._spread
        is_float32 = self.data.task.X.dtype == np.float32
        return Span(root, mask, magnitude * np.finfo(np.float32).eps * is_float32)

    def fit_subset(self, mask: np.ndarray) -> tuple[SubsetFit, Span]:
        """Fit the columns in `mask` (p,), less those that earlier ones alias."""
        mask = mask & self.is_usable
        while True:
            fit = self._fit_columns(mask)
            span = self.compute_span(fit.root, mask)
            if np.array_equal(span.is_kept, mask):
                return fit, span
            mask = span.is_kept

    def compute_root(self, point: np.ndarray) -> CenteredRoot:
        """Return the root of all columns' Hessian at `point`."""
        executor = self.data.executor
        arguments = (
            self._standardize_points(point[None]),
            self._batch.summary.columns.is_usable[0, 0],
            None,
        )
        return self._center_root(
            executor.fetch_arrays(
                executor.run_step(_compute_hessian_root, self._batch.problem, *arguments)
            )
        )

    @cached_property
    def _full_fit(self) -> SubsetFit:
        """The fit on all columns, whose root stands in for the rows of a squared loss."""
        return self._fit_columns(self.is_usable)

    def _evaluate_on_rows(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        executor = self.data.executor
        size = ACCELERATOR_CANDIDATE_COUNT if executor.is_accelerator else HOST_CANDIDATE_COUNT
        values, gradients = [], []
        for start in range(0, len(points), size):
            coef = pad_axis(self._standardize_points(points[start : start + size]), size, axis=1)
            evaluation = executor.fetch_arrays(
                executor.run_step(_evaluate_loss, self._batch.problem.loss, coef)
            )
            values.append(evaluation.value[0, :, 0])
            gradients.append(evaluation.gradient[0])
            self.data.workers.report_checkpoint()
        gradient = np.concatenate(gradients)[: len(points)]
        gradient = np.column_stack([gradient[:, self._features] * self._spread, gradient[:, 0]])
        return np.concatenate(values)[: len(points)], gradient

    def _evaluate_on_root(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fit = self._full_fit
        columns = fit.root.matrix * compute_reciprocal(fit.root.scale)
        errors = (points - fit.point)[:, :-1] @ columns.T
        gradients = np.column_stack([errors @ columns, np.zeros(len(points))])
        return fit.loss + np.vecdot(errors, errors) / 2, gradients

    def fit_neighbors(
        self, mask: np.ndarray, point: np.ndarray, terms: Sequence[np.ndarray]
    ) -> Candidates:
        """Fit the model on `mask` (p,), and after it one for each term that enters or leaves.

        `point` is near the first one's optimum. One Hessian there starts every candidate, exactly
        so for a squared loss, and they then share their passes over X.
        """
        is_quadratic = self.data.family.is_quadratic
        root = self._full_fit.root if is_quadratic else self.compute_root(point)
        span = self.compute_span(root, mask)
        center_shift = root.center - self.mean
        changes = span.compute_changes(terms)
        signs = np.vstack([np.zeros(changes.signs.shape[1]), changes.signs])

        def convert_to_points(coefficients: np.ndarray) -> np.ndarray:
            coef = coefficients.T * root.scale
            return np.column_stack([coef, -coef @ center_shift])

        shared = convert_to_points(span.basis.coefficients)
        changed = convert_to_points(changes.basis.coefficients)
        fitted = root.matrix @ (point[:-1] * compute_reciprocal(root.scale))
        # Each starts at the projection of the fitted values on its own columns.
        starts = (
            fitted @ span.basis.vectors @ shared
            + signs * (fitted @ changes.basis.vectors) @ changed
        )
        starts[:, -1] += point[-1] + point[:-1] @ center_shift
        # A dropped column cancels only up to rounding error, which the steps would amplify.
        is_included = np.tile(np.append(mask, True), (1 + len(terms), 1))
        for candidate, term in enumerate(terms, 1):
            is_included[candidate, term] ^= True

        def apply_preconditioner(gradients: np.ndarray) -> np.ndarray:
            gradients = gradients * is_included
            step = gradients @ shared.T @ shared + signs * (gradients @ changed.T) @ changed
            step[:, -1] += gradients[:, -1]
            return step * is_included / root.curvature

        min_loss = EXACT_FIT_SHARE * float(self._batch.summary.scale.null_value[0, 0, 0])
        evaluate = self._evaluate_on_root if is_quadratic else self._evaluate_on_rows
        points, losses, converged = _run_bfgs(
            evaluate, apply_preconditioner, starts * is_included, min_loss
        )
        for candidate in np.flatnonzero(~converged).tolist():
            # Between separated classes the loss has no minimum, but is by now near its limit.
            with suppress(SeparationError):
                fit = self._fit_columns(is_included[candidate, :-1])
                points[candidate] = fit.point
                losses[candidate] = max(fit.loss, min_loss)
        return Candidates(points, losses, span.is_kept.sum() + np.append(0, changes.rank_changes))
