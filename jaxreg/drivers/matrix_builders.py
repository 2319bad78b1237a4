"""Make the `DesignMatrix` [1, X / column_scale - origin] for each kind of storage."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
lazy from scipy import sparse

from jaxreg.drivers.transfer import CACHED_ENTRIES
from jaxreg.matrices.dense import DenseMatrix
from jaxreg.matrices.device_sparse import DeviceSparseMatrix
from jaxreg.matrices.sharded import MATRIX_SPEC, ROW_AXIS, ShardedMatrix
from jaxreg.matrices.sparse import SparseMatrix
from jaxreg.runtime.arrays import pad_axis, round_up_size
from jaxreg.runtime.compilation import kernel
from jaxreg.runtime.hosts import DistributedArray
from jaxreg.runtime.workers import Workers

MIN_SHARDED_ASPECT = 8  # rows for each column, from which devices divide the rows, not the folds
MIN_THREAD_ENTRIES = 2**20


class ColumnTransform(NamedTuple):
    """The solver sees X / scale - origin. Both fields are (p,)."""

    scale: np.ndarray  # powers of two, so that dividing by them is exact
    origin: np.ndarray


def _transform_on_host(
    X: np.ndarray,
    transform: ColumnTransform,
    shape: tuple[int, int],
    is_transposed: bool,
    with_float32: bool,
    workers: Workers,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values of a `DenseMatrix` padded to `shape`, and their float32 copy if asked."""
    stored_shape = (1, *(shape[::-1] if is_transposed else shape))
    values = np.zeros(stored_shape)
    rounded = np.zeros(stored_shape, np.float32) if with_float32 else None
    row_count, column_count = X.shape
    factor = 1 / transform.scale
    (values[0, 0] if is_transposed else values[0, :, 0])[:row_count] = 1
    length = column_count if is_transposed else row_count
    block_size = max(CACHED_ENTRIES * length // max(X.size, 1), 16)

    def fill_blocks(starts: np.ndarray) -> None:
        for start in starts.tolist():
            stop = min(start + block_size, length)
            if is_transposed:
                block = values[0, 1 + start : 1 + stop, :row_count]
                np.multiply(X[:, start:stop].T, factor[start:stop, None], out=block)
                block -= transform.origin[start:stop, None]
                stop += 1
            else:
                block = values[0, start:stop, 1 : 1 + column_count]
                np.multiply(X[start:stop], factor, out=block)
                block -= transform.origin
            if rounded is not None:
                rounded[0, start:stop] = values[0, start:stop]

    job_count = min(workers.thread_count, 1 + X.size // MIN_THREAD_ENTRIES)
    workers.map_jobs(fill_blocks, np.array_split(np.arange(0, length, block_size), job_count))
    return values, rounded


@kernel("shape", "is_transposed", "with_float32")
def _transform_on_device(
    X: jax.Array, transform: ColumnTransform, shape: tuple, is_transposed: bool, with_float32: bool
) -> tuple[jax.Array, jax.Array | None]:
    values = X.astype(float) / transform.scale - transform.origin
    values = jnp.pad(values, ((0, 0), (1, 0)), constant_values=1)
    values = pad_axis(pad_axis(values, shape[0], axis=0), shape[1])
    values = (values.T if is_transposed else values)[None]
    return values, values.astype(jnp.float32) if with_float32 else None


def build_dense_matrix(
    X: Any,
    transform: ColumnTransform,
    shape: tuple[int, int],
    block_rows: int,
    with_float32: bool,
    workers: Workers,
) -> DenseMatrix:
    """Return X padded to `shape`, where X is: on the host or on its device."""
    is_transposed = shape[0] < shape[1]
    arguments = (X, transform, shape, is_transposed, with_float32)
    if isinstance(X, np.ndarray):
        values, rounded = _transform_on_host(*arguments, workers)
    else:
        values, rounded = _transform_on_device(*arguments)
    return DenseMatrix(values, block_rows, is_transposed, rounded)


def build_sparse_matrix(
    X: Any, transform: ColumnTransform, device_shape: tuple[int, int] | None
) -> SparseMatrix | DeviceSparseMatrix:
    """Return a CSR X for the host, or padded to `device_shape`. Only shifted columns fill in."""
    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    X = sparse.csr_array((X.data / transform.scale[X.indices], X.indices, X.indptr), X.shape)
    if transform.origin.any():
        X = X - ones @ sparse.csr_array(transform.origin[None])
    X = sparse.hstack([ones, X], format="csr")
    if device_shape is None:
        return SparseMatrix(X.tocsc())
    X = X.tocoo()
    size = round_up_size(X.nnz, 1024, 4)
    rows, columns = (pad_axis(indices.astype(np.int32), size) for indices in X.coords)
    return DeviceSparseMatrix(pad_axis(X.data, size), rows, columns, device_shape)


def should_shard_rows(X: Any, devices: Sequence[jax.Device]) -> bool:
    """Return whether `devices` should each hold some rows, rather than all of X."""
    is_tall = isinstance(X, np.ndarray) and X.shape[0] >= MIN_SHARDED_ASPECT * X.shape[1]
    return isinstance(X, DistributedArray) or (is_tall and len(devices) > 1)


def build_sharded_matrix(
    X: np.ndarray | DistributedArray, transform: ColumnTransform, block_rows: int, workers: Workers
) -> tuple[ShardedMatrix, np.ndarray | None]:
    """Divide each process's rows equally among its devices, padded to one length.

    Also returns the position (n,) of each row, or None if all the padding is at the end.
    """
    is_distributed = isinstance(X, DistributedArray)
    local, row_counts = (
        (X.local, X.row_counts) if isinstance(X, DistributedArray) else (X, (len(X),))
    )
    devices = sorted(workers.devices, key=lambda device: device.process_index)
    device_counts = np.unique([device.process_index for device in devices], return_counts=True)[1]
    shard_rows = round_up_size(math.ceil(np.max(np.array(row_counts) / device_counts)))
    shape = (shard_rows, round_up_size(X.shape[1] + 1))
    local_devices = [device for device in devices if device.process_index == jax.process_index()]
    shards = []
    for index, device in enumerate(local_devices):
        rows = local[index * shard_rows : (index + 1) * shard_rows]
        values, _ = _transform_on_host(rows, transform, shape, False, False, workers)
        shards.append(jax.device_put(values, device))
    mesh = Mesh(np.array(devices), ROW_AXIS)
    whole_shape = (1, shard_rows * len(devices), shape[1])
    whole = jax.make_array_from_single_device_arrays(
        whole_shape, NamedSharding(mesh, MATRIX_SPEC), shards
    )
    matrix = ShardedMatrix(whole, block_rows, mesh=mesh)
    if not is_distributed:
        return matrix, None
    starts = shard_rows * (np.cumsum(device_counts) - device_counts)
    pairs = zip(starts, row_counts, strict=True)
    return matrix, np.concatenate([start + np.arange(count) for start, count in pairs])
