"""The caller's `devices` and `memory_limit`."""

from collections import Counter
from typing import Any

import jax
import numpy as np

from jaxreg.data.values import scalar
from jaxreg.matrices.streamed import OutOfCoreArray, is_memory_mapped
from jaxreg.runtime.devices import get_default_device
from jaxreg.runtime.memory import get_memory_limit, is_too_large

MAX_COPIED_FILE_BYTES = 2**20  # a memory map up to this size is simply read


def read_devices(devices: Any) -> tuple[jax.Device, ...]:
    """Check one device or a list of them."""
    if devices is None:
        return (get_default_device(),)
    given = tuple(devices) if isinstance(devices, list | tuple) else (devices,)
    if not given or not all(isinstance(device, jax.Device) for device in given):
        raise ValueError(f"devices must be a list such as jax.devices(), not {devices!r}.")
    if len(set(given)) < len(given) or len({device.platform for device in given}) > 1:
        raise ValueError("devices must all be of one kind, and each be there once.")
    owners = {device.process_index for device in given}
    if owners != {jax.process_index()} and len(owners) < jax.process_count():
        raise ValueError("devices must be this process's own, or include some of every process.")
    if len(owners) > 1:
        per_process = Counter(device.process_index for device in jax.devices())
        if len(set(per_process.values())) > 1:
            raise ValueError("Every process must have the same number of devices.")
    return given


def read_memory_limit(limit: Any, devices: tuple[jax.Device, ...]) -> float:
    """Return the bytes of working memory for each device."""
    if limit is not None:
        return scalar(limit, "memory_limit (in bytes)", 0)
    return get_memory_limit(
        next(own for own in devices if own.process_index == jax.process_index())
    )


def streamed_if_large(X: Any, limit: float, devices: tuple[jax.Device, ...]) -> Any:
    """Mark an array that is not to be copied: a tall memory map, or one too large for `limit`."""
    if type(X) not in (np.ndarray, np.memmap) or X.ndim != 2 or X.dtype.kind not in "biuf":
        return X
    tall_file = (
        is_memory_mapped(X) and X.nbytes > MAX_COPIED_FILE_BYTES and X.shape[0] >= X.shape[1]
    )
    n_local = sum(device.process_index == jax.process_index() for device in devices)
    if is_too_large(X, limit * n_local) or (tall_file and n_local == len(devices)):
        return OutOfCoreArray(np.asarray(X))
    return X
