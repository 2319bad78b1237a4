"""Move the caller's X to where it is fastest to check, and measure its columns there."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.matrices.base import is_sparse
from jaxreg.matrices.streamed import OutOfCoreArray
from jaxreg.runtime.compilation import kernel
from jaxreg.runtime.devices import get_default_device, is_cpu
from jaxreg.runtime.memory import get_memory_limit, is_too_large
from jaxreg.solvers.config import SolverConfig, get_solver_config

CACHED_ENTRIES = 2**16  # a block of so many stays in the processor's cache


def is_worth_accelerating(X: Any, config: SolverConfig) -> bool:
    """Return whether an accelerator would repay its compilations on X."""
    return X.size >= config.min_accelerator_entries and not isinstance(X, OutOfCoreArray)


def transfer_if_large(X: Any) -> Any:
    """Return a dense X on the default accelerator if it is large and fits, and else on the host."""
    if is_sparse(X) or isinstance(X, OutOfCoreArray):
        return X
    device = get_default_device()
    config = get_solver_config()
    if not is_worth_accelerating(X, config) or (
        is_cpu(device) and not config.force_device_executor
    ):
        return np.asarray(X)
    if isinstance(X, np.ndarray) and is_too_large(X, get_memory_limit(device)):
        return X
    with jax.enable_x64(True):
        if isinstance(X, np.ndarray) and X.flags.f_contiguous:
            return jax.device_put(X.T, device).T  # spares the host a transpose
        return jax.device_put(X, device)


def _compute_extents_on_host(X: np.ndarray) -> np.ndarray:
    if not (X.flags.c_contiguous and X.dtype.kind == "f") or X.size <= CACHED_ENTRIES:
        return np.maximum(X.max(axis=0).astype(float), -X.min(axis=0).astype(float))
    # Long runs that stay in cache are several times as fast as a reduction over short rows.
    row_count, column_count = X.shape
    largest = np.zeros((max(CACHED_ENTRIES // (4 * column_count), 1), column_count), X.dtype)
    for start in range(0, row_count, len(largest)):
        magnitudes = np.abs(X[start : start + len(largest)])
        np.maximum(largest[: len(magnitudes)], magnitudes, out=largest[: len(magnitudes)])
    return largest.max(axis=0).astype(float)


@kernel()
def _compute_extents_on_device(X: jax.Array) -> jax.Array:
    # The maximum of some backends skips NaN.
    return jnp.where(jnp.isnan(X), jnp.inf, jnp.abs(X.astype(float))).max(axis=0)


def compute_column_extents(X: Any) -> np.ndarray:
    """Return each column's largest magnitude (p,), which is not finite if an entry is not."""
    if isinstance(X, OutOfCoreArray):
        return reduce(np.maximum, map(_compute_extents_on_host, X.iterate_blocks()))
    if is_sparse(X):
        extents = np.zeros(X.shape[1])
        np.maximum.at(extents, X.indices, np.nan_to_num(np.abs(X.data), nan=np.inf, posinf=np.inf))
        return extents
    if isinstance(X, np.ndarray):
        return _compute_extents_on_host(X)
    with jax.enable_x64(True):
        return np.asarray(_compute_extents_on_device(X))
