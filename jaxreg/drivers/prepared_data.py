"""Prepare a task for an executor, once: X shifted near 0, scaled near 1, and given its constant."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxreg.drivers.matrix_builders import (
    ColumnTransform,
    build_dense_matrix,
    build_sharded_matrix,
    build_sparse_matrix,
    should_shard_rows,
)
from jaxreg.drivers.memory_plan import MemoryPlan, plan_memory
from jaxreg.drivers.task import Split, Task
from jaxreg.families.base import Family, Response
from jaxreg.matrices.base import DesignMatrix, is_sparse
from jaxreg.matrices.streamed import OutOfCoreArray, StreamedMatrix
from jaxreg.penalties.base import Interval
from jaxreg.runtime.arrays import pad_axis
from jaxreg.runtime.devices import is_cpu
from jaxreg.runtime.executors import DeviceExecutor, Executor, HostExecutor
from jaxreg.runtime.hosts import DistributedArray, gather_from_processes
from jaxreg.runtime.memory import is_too_large
from jaxreg.runtime.workers import Workers
from jaxreg.solvers.problem import ORIGIN_SAMPLE_SIZE, ColumnSettings


@dataclass(frozen=True)
class PreparedData:
    """A task where its executor keeps arrays. On a device, rows and columns are padded."""

    task: Task
    workers: Workers
    executor: Executor
    memory: MemoryPlan
    X: DesignMatrix
    family: Family
    response: Response  # of the first target
    settings: ColumnSettings  # on the host
    transform: ColumnTransform
    targets: np.ndarray  # (T, padded n) on the host: y less `y_origin` and any gaussian offset
    y_origin: np.ndarray  # (T,)
    row_positions: np.ndarray | None = None  # (n,) in X, unless all the padding is last
    replicas: tuple[PreparedData, ...] = ()  # on further devices, if they divide the folds

    def get_replica(self, index: int) -> PreparedData:
        """Return the copy of the data that job number `index` runs on."""
        return (self, *self.replicas)[index % (1 + len(self.replicas))]

    def get_row_positions(self, rows: np.ndarray) -> np.ndarray:
        """Return where the task's `rows` are in X."""
        return rows if self.row_positions is None else self.row_positions[rows]

    def pad_weights(self, weights: np.ndarray) -> np.ndarray:
        """Lay `weights` (..., n) out like the rows of X."""
        return _pad_rows(weights, self.X.shape[0], self.row_positions, 0)

    def get_training_weights(self, split: Split) -> np.ndarray:
        """Return a fold's weight (n,) for each of the task's rows."""
        return self.task.weights * split.count_training_rows(len(self.task.y))

    def get_features(self, indices: np.ndarray) -> np.ndarray:
        """Return the caller's column of each coefficient: -1 for an intercept or for padding."""
        features = indices % self.X.shape[1] - 1
        return np.where(features < self.task.X.shape[1], features, -1)


def _pad_rows(values: np.ndarray, size: int, positions: np.ndarray | None, fill: Any) -> np.ndarray:
    if positions is None and size == values.shape[-1]:
        return values
    padded = np.empty((*values.shape[:-1], size))
    padded[:] = fill
    padded[..., slice(values.shape[-1]) if positions is None else positions] = values
    return padded


def _compute_median(sample: np.ndarray) -> np.ndarray:
    return np.sort(sample, axis=0)[len(sample) // 2]


def _compute_origins(task: Task, y: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what to subtract from the scaled columns (p,), and from the targets `y` (T, n).

    Unlike a mean, the median of a sample of rows is not moved by an outlier.
    """
    X = task.X
    row_count, column_count = X.shape
    y_origin = np.zeros(len(y))
    if not task.fit_intercept:
        return np.zeros(column_count), y_origin
    weighted = np.flatnonzero(task.weights)
    sample = weighted[
        np.arange(ORIGIN_SAMPLE_SIZE) * (len(weighted) - 1) // (ORIGIN_SAMPLE_SIZE - 1)
    ]
    rows = X[sample].toarray() if is_sparse(X) else X[sample]
    origin = _compute_median(np.asarray(rows, float)) / scale
    if is_sparse(X):  # a shift fills its column in
        origin *= np.bincount(X.indices, minlength=column_count) > row_count / 2
    return origin, _compute_median(y.T[sample]) if task.family.is_quadratic else y_origin


def _plan_memory(
    task: Task, X: Any, shard_count: int, lambda_count: int, row_bytes: float, is_accelerator: bool
) -> MemoryPlan:
    row_count, column_count = X.shape
    class_count = task.family.predictor_count
    storage = "sparse" if is_sparse(X) else "streamed" if isinstance(X, OutOfCoreArray) else "dense"
    entry_bytes = {"sparse": 24, "streamed": 0, "dense": 8 / shard_count}[storage]
    resident_bytes = entry_bytes * X.size + (X.nbytes if isinstance(X, jax.Array) else 0)
    target_bytes = 8 * lambda_count * class_count * column_count + (24 + row_bytes) * row_count
    resident_bytes += task.y.size // row_count * target_bytes
    plan = partial(
        plan_memory,
        X.shape,
        storage,
        resident_bytes,
        class_count,
        task.memory_limit,
        is_accelerator,
    )
    if not isinstance(X, DistributedArray):
        return plan()
    # Processes have to cut their work alike, whatever memory each has.
    return MemoryPlan(*min(gather_from_processes("memory", lambda: tuple(plan()))))


def _build_settings(task: Task, transform: ColumnTransform, column_count: int) -> ColumnSettings:
    def lay_out(values: np.ndarray, constant: float, padding: float) -> np.ndarray:
        return pad_axis(np.append(constant, values), column_count, fill_value=padding)[None, None]

    bounds = None
    if task.bounds is not None:
        lower, upper = (bound * transform.scale for bound in task.bounds)
        bounds = Interval(lay_out(lower, -np.inf, 0), lay_out(upper, np.inf, 0))
    return ColumnSettings(
        penalty_factor=lay_out(task.penalty_factor, 0, np.inf),
        origin=lay_out(transform.origin, 0, 0),
        column_scale=lay_out(transform.scale, 1, 1),
        bounds=bounds,
        standardize=np.full((1, 1, 1), task.standardize),
        fit_intercept=np.full((1, 1, 1), task.fit_intercept),
    )


def _choose_executor(task: Task, X: Any, workers: Workers) -> Executor:
    is_accelerator = task.config.force_device_executor or not is_cpu(workers.device)
    # Sending a streamed X to an accelerator would take as long as the host's own products.
    if isinstance(X, OutOfCoreArray) or not (is_accelerator or len(workers.devices) > 1):
        return HostExecutor()
    is_sharded = should_shard_rows(X, workers.devices)
    return DeviceExecutor(None if is_sharded else workers.device, is_accelerator)


def prepare_data(
    task: Task,
    workers: Workers,
    lambda_count: int = 1,
    row_bytes: float = 0,
    is_penalized: bool = True,
) -> PreparedData:
    """Prepare a task, on a worker. Each target keeps `lambda_count` fits and `row_bytes` a row."""
    X = task.X
    is_sharded = should_shard_rows(X, workers.devices)
    shard_count = len(workers.devices) if is_sharded else 1
    if isinstance(X, np.ndarray) and is_too_large(X, task.memory_limit * shard_count):
        X, is_sharded, shard_count = OutOfCoreArray(X), False, 1
    executor = _choose_executor(task, X, workers)
    task.config.report_method("host executor" if executor.is_eager else "device executor")
    memory = _plan_memory(task, X, shard_count, lambda_count, row_bytes, executor.is_accelerator)

    y = np.atleast_2d(task.y.T)
    offset = task.offset
    if task.family.is_quadratic and offset is not None:
        y, offset = y - offset, None
    scale = np.ldexp(1.0, np.clip(np.frexp(task.extents)[1], -1000, 1000))
    origin, y_origin = _compute_origins(task, y, scale)
    transform = ColumnTransform(scale, origin)
    shape = (executor.round_up(X.shape[0], 16, 8), executor.round_up(X.shape[1] + 1, 16, 8))
    matrix: DesignMatrix
    positions = None
    if is_sharded:
        workers.run_serially()
        matrix, positions = build_sharded_matrix(X, transform, memory.block_rows, workers)
    elif isinstance(X, OutOfCoreArray):
        task.config.report_method("streamed")
        matrix = StreamedMatrix(X, 1 / scale, origin, memory.block_rows)
    elif is_sparse(X):
        matrix = build_sparse_matrix(X, transform, None if executor.is_eager else shape)
    else:
        # Iterations over the rows read a float32 copy, if there is memory to spare for it.
        uses_rows = (
            not task.family.is_quadratic or shape[1] > task.config.max_gram_aspect * shape[0]
        )
        with_float32 = is_penalized and uses_rows and memory.spare_bytes > 8 * X.size
        X = np.asarray(X) if executor.is_eager else X
        matrix = build_dense_matrix(X, transform, shape, memory.block_rows, with_float32, workers)

    def pad_rows(values: np.ndarray) -> np.ndarray:
        # Padding repeats a row, at which any family's loss is defined.
        return _pad_rows(values, matrix.shape[0], positions, values[:, -1:])

    targets = pad_rows(y - y_origin[:, None])
    others = jax.tree.map(lambda values: pad_rows(values[None]), (offset, task.saturated_loss))
    data = PreparedData(
        task=task,
        workers=workers,
        executor=executor,
        memory=memory,
        X=matrix,
        family=jax.tree.map(np.asarray, task.family),
        response=Response(targets[:1], *others),
        settings=_build_settings(task, transform, matrix.shape[1]),
        transform=transform,
        targets=targets,
        y_origin=y_origin,
        row_positions=positions,
    )
    if executor.is_eager or is_sharded:
        return data

    def copy_to_device(device: jax.Device) -> PreparedData:
        device_executor = DeviceExecutor(device, executor.is_accelerator)
        copied_X, response = device_executor.put_arrays((data.X, data.response))
        return replace(data, executor=device_executor, X=copied_X, response=response)

    first, *replicas = map(copy_to_device, workers.devices)
    return replace(first, replicas=tuple(replicas))
