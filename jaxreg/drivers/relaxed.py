"""The relaxed lasso: refit each support without a penalty, and blend the two fits."""

import numpy as np

from jaxreg.drivers.batches import Batch
from jaxreg.drivers.task import Fits, FitStatus
from jaxreg.drivers.unpenalized import convert_to_fits, fit_columns
from jaxreg.errors import SeparationError

MIN_RESIDUAL_DEGREES = 3  # of freedom, which a refit must leave


def _refit_problem(batch: Batch, fits: Fits, position: int, refits: Fits) -> None:
    """Fill in one problem of `refits`, down to the first lambda whose support has no optimum."""
    index, indices = fits.problems[position], fits.get_indices(position)
    problem, is_free = batch.select_problem(index), batch.get_summary(index).is_free
    task = batch.data.task
    equation_count = batch.count_training_rows(index) * max(task.family.n_classes - 1, 1)
    max_count = min(equation_count - MIN_RESIDUAL_DEGREES, task.config.max_exact_size)
    # A single intercept is not counted.
    max_count += task.fit_intercept and not task.family.is_multiclass
    previous = np.zeros(0, bool)
    for lambda_index, sparse_coef in enumerate(fits.coef[position]):
        coef = np.zeros(is_free.shape)
        coef[..., indices] = sparse_coef
        is_used = is_free | (coef != 0)
        if not np.array_equal(is_used, previous):
            if np.count_nonzero(is_used) > max_count:
                return
            try:
                result = fit_columns(batch, index, problem, is_used, coef)
            except SeparationError:
                return
            refit = convert_to_fits(batch, range(index, index + 1), result, is_used)
            previous = is_used
            batch.data.workers.report_checkpoint()
        refits.coef[position, lambda_index] = refit.coef[0, 0, indices]
        refits.status.assign_fits((position, lambda_index), refit.status.select_fits((0, 0)))


def refit_supports(batch: Batch, fits: Fits) -> Fits:
    """Refit every support of `fits`. Where there is no refit, `kkt` is NaN."""
    refits = fits._replace(
        coef=fits.coef.copy(), status=FitStatus.create_empty(fits.status.kkt.shape)
    )
    for position in range(len(fits.problems)):
        _refit_problem(batch, fits, position, refits)
    return refits


def blend_fits(fits: Fits, refits: Fits, gamma: float) -> Fits:
    """Return `gamma` times the penalized fits, plus 1 - gamma times their `refits`."""
    status = fits.status._replace(
        kkt=np.maximum(fits.status.kkt, refits.status.kkt),
        converged=fits.status.converged & refits.status.converged,
    )
    return fits._replace(coef=refits.coef + gamma * (fits.coef - refits.coef), status=status)
