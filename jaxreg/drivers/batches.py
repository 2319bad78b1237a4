"""Set up the problems that are solved together: some folds, or the targets of one fold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxreg.drivers.prepared_data import PreparedData
from jaxreg.drivers.task import Fits, Split
from jaxreg.families.base import Family, Response
from jaxreg.matrices.base import DesignMatrix
from jaxreg.penalties.base import Interval
from jaxreg.runtime.arrays import Array, compute_batch_size
from jaxreg.runtime.compilation import kernel
from jaxreg.solvers.moments import compute_moments, should_precompute_gram
from jaxreg.solvers.problem import (
    ColumnSettings,
    Problem,
    add_null_model,
    build_problem,
    is_unbounded,
    remove_class_shifts,
    restore_bounds,
    select_problem,
    take_problems,
)

# Threads share the interpreter lock, so a batch needs about this many entries in each operation.
MIN_BATCH_ENTRIES = 6000
# Beyond this many Hessian entries, smaller batches waste less on folds that are finished.
MAX_BATCH_ENTRIES = 3e6
# From this many operations, the parts of the Gram matrices are made on threads.
MIN_THREADED_GRAM_OPERATIONS = 5e7


def _replace_matrix(problem: Problem, X: Any) -> Problem:
    """Set X. A compiled step returns its problem without X, which it would otherwise copy."""
    return problem._replace(loss=problem.loss._replace(X=X))


@kernel("with_gram", "map_parts")
def _build_folds(
    X: DesignMatrix,
    family: Family,
    response: Response,
    weights: Array,
    settings: ColumnSettings,
    with_gram: bool,
    map_parts: Callable | None,
) -> Problem:
    moments = compute_moments(X, weights, settings.fit_intercept, with_gram, map_parts)
    return _replace_matrix(build_problem(X, family, response, weights, moments, settings), None)


@kernel()
def _build_targets(problem: Problem, y: Array) -> Problem:
    return _replace_matrix(add_null_model(problem, problem.loss.response._replace(y=y)), None)


_select_problem = kernel()(select_problem)


@dataclass(frozen=True)
class Batch:
    """K problems, each a fold and a target."""

    data: PreparedData
    splits: Sequence[Split]  # (K,)
    targets: Sequence[int]  # (K,)
    problem: Problem  # where the executor keeps its arrays
    shares_fold: bool = False  # the problems differ in their target alone

    def __len__(self) -> int:
        return len(self.splits)

    @cached_property
    def summary(self) -> Problem:
        """The problem on the host, without its Gram matrices and row arrays."""
        loss = self.problem.loss._replace(X=None, response=None, weights=None)  # type: ignore[arg-type]
        return self.data.executor.fetch_arrays(self.problem._replace(loss=loss, gram=None))

    def select_problem(self, index: int) -> Problem:
        """Return one of the problems, as a batch of one."""
        if len(self) == 1:
            return self.problem
        selected = self.data.executor.run_step(
            _select_problem, _replace_matrix(self.problem, None), index
        )
        return _replace_matrix(selected, self.data.X)

    def get_summary(self, index: int) -> Problem:
        """Return the `summary` of one of the problems."""
        return select_problem(self.summary, index)

    def count_training_rows(self, index: int) -> int:
        """Return how many rows have weight in one of the problems."""
        return int(np.count_nonzero(self.data.get_training_weights(self.splits[index])))

    def write_coefficients(self, fits: Fits, position: int, output: np.ndarray) -> np.ndarray:
        """Write one problem's coefficients in the data's units to `output` (L, p) or (L, Q, p).

        Returns its intercepts, (L,) or (L, Q).
        """
        data, index = self.data, fits.problems[position]
        summary = self.get_summary(index)
        class_count = data.family.predictor_count
        indices, coef = fits.get_indices(position), fits.coef[position]
        if class_count > 1:
            coef = np.zeros((len(coef), summary.null_coef.shape[2]))
            coef[:, indices] = fits.coef[position]
            is_free = (summary.is_free & is_unbounded(summary.penalty))[0]
            coef = remove_class_shifts(coef, is_free, class_count)
            indices = np.arange(coef.shape[1])
        columns = indices % data.X.shape[1]
        raw = coef * summary.loss.inverse_scale[0, 0, columns]
        if (raw_bounds := data.settings.bounds) is not None:
            bounds = summary.penalty.take_columns(indices[None]).bounds
            raw_bounds = Interval(*(bound[0, :, columns].T for bound in raw_bounds))
            raw = restore_bounds(raw, coef, bounds, raw_bounds)[0]
        raw = raw.reshape(*output.shape[:-1], -1)
        columns = columns[: raw.shape[-1]]
        shift = summary.loss.center[0, 0, columns] + data.settings.origin[0, 0, columns]
        intercept = raw[..., 0] - raw @ shift
        if class_count > 1:
            intercept -= intercept.mean(axis=1, keepdims=True)
        column_count = output.shape[-1]
        if fits.indices is None or class_count > 1:
            np.divide(raw[..., 1 : 1 + column_count], data.transform.scale, out=output)
        else:
            is_feature = (columns > 0) & (columns <= column_count)
            features = columns[is_feature] - 1
            output[:] = 0
            output[:, features] = raw[:, is_feature] / data.transform.scale[features]
        output += 0.0  # no negative zeros
        return intercept + data.y_origin[self.targets[index]]


def uses_gram_matrices(data: PreparedData, fold_count: int, fit_count: int) -> bool:
    """Return whether `fold_count` folds, each with `fit_count` fits, get Gram matrices."""
    task = data.task
    gram_bytes = 2 * fold_count * 8 * data.X.shape[1] ** 2
    return (
        task.family.is_quadratic
        and gram_bytes <= max(task.config.max_gram_bytes, 8 * task.X.size)
        and data.memory.get_max_fold_count(with_gram=True) >= fold_count
        and should_precompute_gram(task.X.shape, fold_count * fit_count, task.config)
    )


def build_fold_batch(data: PreparedData, splits: Sequence[Split], with_gram: bool) -> Batch:
    """Set up `splits` for the first target, on a worker."""
    task, workers = data.task, data.workers
    task.config.report_method("Gram matrix" if with_gram else "rows")
    weights = np.empty((len(splits), len(task.y)))
    for fold_weights, split in zip(weights, splits, strict=True):
        fold_weights[:] = data.get_training_weights(split)
    settings = data.settings
    if task.penalizes_sum:
        factor = task.weights.sum() / weights.sum(axis=1)[:, None, None]
        settings = settings._replace(penalty_factor=factor * settings.penalty_factor)

    def map_on_threads(function: Callable, count: int) -> np.ndarray:
        parts = np.empty((count, data.X.shape[1], data.X.shape[1]))

        def store_part(index: int) -> None:
            parts[index] = function(index)

        workers.map_jobs(store_part, range(count))
        return parts

    row_count, column_count = data.X.shape
    is_large = row_count * column_count**2 >= MIN_THREADED_GRAM_OPERATIONS
    map_parts = map_on_threads if data.executor.is_eager and is_large and len(splits) > 2 else None
    arguments = (data.X, data.family, data.response, data.pad_weights(weights), settings)
    problem = data.executor.run_step(_build_folds, *arguments, with_gram, map_parts)
    return Batch(data, splits, [0] * len(splits), _replace_matrix(problem, data.X))


def _get_batch_size(data: PreparedData, fold_count: int, with_gram: bool, lambda_count: int) -> int:
    if not data.executor.is_eager:
        return math.ceil(fold_count / (1 + len(data.replicas)))
    row_count, column_count = data.X.shape
    if data.X.is_sparse and not with_gram:
        return 1
    entries: float = min(row_count, column_count) * data.family.predictor_count
    if not with_gram:
        entries += row_count * data.family.predictor_count / 8
    min_size = MIN_BATCH_ENTRIES / (entries * min(lambda_count, data.task.config.chunk_size))
    batch_count = np.clip(fold_count // math.ceil(min_size), 1, data.workers.thread_count)
    max_size = max(MAX_BATCH_ENTRIES / min(row_count, column_count) ** 2, min_size)
    return compute_batch_size(fold_count, min(math.ceil(fold_count / batch_count), max_size))


def build_fold_batches(
    data: PreparedData, splits: Sequence[Split], with_gram: bool, lambda_count: int
) -> list[Batch]:
    """Set up `splits` as a batch for each thread or device."""
    size = _get_batch_size(data, len(splits), with_gram, lambda_count)
    groups = [slice(start, start + size) for start in range(0, len(splits), size)]
    if not (with_gram and data.executor.is_eager):
        return data.workers.map_jobs(
            lambda index: build_fold_batch(
                data.get_replica(index), splits[groups[index]], with_gram
            ),
            range(len(groups)),
        )
    # All folds share one pass over X, and each batch is a view of its result.
    whole = data.workers.run_job(lambda: build_fold_batch(data, splits, with_gram))

    def take_group(group: slice) -> Batch:
        problem = take_problems(whole.problem, group)
        return replace(whole, splits=splits[group], targets=whole.targets[group], problem=problem)

    return list(map(take_group, groups))


def build_target_batch(folds: Batch, fold: int, targets: Sequence[int]) -> Batch:
    """Set up `targets` on one fold of `folds`, whose Gram matrix they share."""
    data = folds.data
    problem = data.executor.run_step(
        _build_targets, folds.select_problem(fold), data.targets[np.asarray(targets)]
    )
    splits = [folds.splits[fold]] * len(targets)
    return Batch(data, splits, targets, _replace_matrix(problem, data.X), shares_fold=True)
