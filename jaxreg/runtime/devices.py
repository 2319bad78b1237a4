"""Device selection."""

from functools import cache

import jax

_PLATFORMS_WITHOUT_FLOAT64 = frozenset({"metal", "mps", "tpu"})


@cache
def get_host_device() -> jax.Device:
    """Return the first CPU device of this process."""
    return jax.local_devices(backend="cpu")[0]


def get_default_device() -> jax.Device:
    """Return JAX's default device in this thread, or the CPU if that device has no float64."""
    setting = jax.default_device.value
    is_platform_name = setting is None or isinstance(setting, str)
    device = jax.local_devices(backend=setting)[0] if is_platform_name else setting
    if device.platform.lower() in _PLATFORMS_WITHOUT_FLOAT64:
        return get_host_device()
    return device


def is_cpu(device: jax.Device) -> bool:
    """Return whether `device` is a CPU."""
    return device.platform == "cpu"
