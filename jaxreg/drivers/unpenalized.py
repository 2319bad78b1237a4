"""Fits without a penalty: lam = 0, and the unpenalized columns that every path starts from."""

from collections.abc import Iterator

import numpy as np

from jaxreg.drivers.batches import Batch
from jaxreg.drivers.task import Fits, FitStatus
from jaxreg.errors import SeparationError, listing
from jaxreg.matrices.base import is_sparse
from jaxreg.matrices.streamed import OutOfCoreArray
from jaxreg.runtime.compilation import kernel
from jaxreg.runtime.hosts import DistributedArray
from jaxreg.solvers.newton import NewtonResult
from jaxreg.solvers.null_model import PathStart, build_path_start, fit_free_columns, fit_unpenalized
from jaxreg.solvers.problem import Problem, is_unbounded, remove_class_shifts
from jaxreg.solvers.ridge import can_use_spectrum

_fit_unpenalized = kernel("size", "use_gram_gradient")(fit_unpenalized)
_fit_free_columns = kernel("size")(fit_free_columns)


def _is_separating_column(batch: Batch, index: int, feature: int) -> bool:
    """Return whether a threshold on one column splits the two classes, ties aside."""
    task = batch.data.task
    is_trained = batch.data.get_training_weights(batch.splits[index]) > 0
    values = task.X[:, [feature]].toarray()[:, 0] if is_sparse(task.X) else task.X[:, feature]
    values = np.asarray(values)[is_trained]
    is_positive = task.y[is_trained] > 0
    positive, negative = values[is_positive], values[~is_positive]
    return positive.max() <= negative.min() or negative.max() <= positive.min()


def _create_separation_error(batch: Batch, index: int, direction: np.ndarray) -> SeparationError:
    task = batch.data.task
    features = batch.data.get_features(np.arange(direction.shape[2]))
    sizes = np.abs(direction[0, 0]) * (features >= 0)
    culprits = np.unique(features[sizes > 1e-3 * sizes.max()]).tolist()
    cause = (
        "the classes are separated by"
        if task.family.has_classes
        else "the loss keeps falling along"
    )
    is_binomial = task.family.has_classes and not task.family.is_multiclass
    if is_binomial and not isinstance(task.X, OutOfCoreArray | DistributedArray):
        culprits = [j for j in culprits if _is_separating_column(batch, index, j)] or culprits
    return SeparationError(
        f"In {batch.splits[index].name}, {cause} the unpenalized column(s) "
        f"{listing([task.names[j] for j in culprits])}, so no finite coefficients are best. "
        "Penalize them (lam > 0 and penalty_factor > 0) or leave them out."
    )


def _get_working_set_size(batch: Batch, is_used: np.ndarray) -> int:
    count = np.count_nonzero(is_used)
    max_size = batch.data.task.config.max_exact_size
    if count > max_size + 1 and not can_use_spectrum(batch.problem, max_size):
        raise ValueError(
            f"There are {count:,} unpenalized coefficients, and the limit for sparse, "
            f"streamed or multinomial data is {max_size:,}. Use a small ridge penalty."
        )
    return min(
        batch.data.executor.round_up(int(count + 1 - is_used[0, 0, 0]), 32), is_used.shape[2]
    )


def _iterate_factor_groups(batch: Batch) -> Iterator[tuple[range, Problem]]:
    """Yield the problems that share a factorization: unbounded targets, or else each alone."""
    if batch.shares_fold and batch.problem.penalty.bounds is None:
        yield range(len(batch)), batch.problem
        return
    for index in range(len(batch)):
        yield range(index, index + 1), batch.select_problem(index)


def fit_columns(
    batch: Batch,
    index: int,
    problem: Problem,
    is_used: np.ndarray,
    start: np.ndarray | None = None,
    size: int | None = None,
) -> NewtonResult:
    """Fit the columns `is_used` (1, 1, d) of `problem`, which is number `index` of the batch.

    Without a `start`, aliased columns get the least norm. Raises `SeparationError`.
    """
    data = batch.data
    size = size or _get_working_set_size(batch, is_used)
    first = problem.null_coef if start is None else start
    arguments = (problem, is_used, first, data.task.tol, size, start is not None)
    result = data.executor.fetch_arrays(data.executor.run_step(_fit_unpenalized, *arguments))
    if result.is_separated:
        raise _create_separation_error(batch, index, result.direction)
    return result


def convert_to_fits(
    batch: Batch, problems: range, result: NewtonResult, is_used: np.ndarray
) -> Fits:
    """Return an unpenalized `result` as fits at one lambda."""
    is_free = is_used & is_unbounded(batch.get_summary(problems[0]).penalty)
    coef = remove_class_shifts(result.iterate.coef, is_free, batch.data.family.predictor_count)
    certificate = result.iterate.certificate
    converged = certificate.converged[..., 0]
    return Fits(
        problems, None, coef, FitStatus(certificate.kkt[..., 0], converged, converged & False)
    )


def solve_unpenalized(batch: Batch) -> Iterator[Fits]:
    """Solve lam = 0 for each problem."""
    for problems, problem in _iterate_factor_groups(batch):
        is_used = batch.get_summary(problems[0]).columns.is_usable
        yield convert_to_fits(
            batch, problems, fit_columns(batch, problems[0], problem, is_used), is_used
        )
        batch.data.workers.report_checkpoint(len(problems))


def fit_path_start(batch: Batch) -> tuple[Problem, PathStart]:
    """Fit the unpenalized columns. Returns the batch's problem with their conditioning added."""
    data, summary = batch.data, batch.summary
    coef, gradient = summary.null_coef, summary.null_gradient
    problem = batch.problem
    if summary.is_free[..., data.get_features(np.arange(coef.shape[2])) >= 0].any():
        fits = []
        for problems, group in _iterate_factor_groups(batch):
            size = _get_working_set_size(batch, batch.get_summary(problems[0]).is_free)
            fit = data.executor.fetch_arrays(
                data.executor.run_step(_fit_free_columns, group, data.task.tol, size)
            )
            if fit.is_separated:
                raise _create_separation_error(batch, problems[0], fit.direction)
            fits.append(fit)
            data.workers.report_checkpoint()
        coef = np.concatenate([fit.coef for fit in fits])
        gradient = np.concatenate([fit.gradient for fit in fits])
        singular_value = data.executor.put_arrays(
            np.concatenate([fit.singular_value for fit in fits])
        )
        problem = problem._replace(scale=problem.scale._replace(free_singular_value=singular_value))
    return problem, build_path_start(summary, coef, gradient)
