"""`jaxreg devices`."""

import os
import shutil
import subprocess

import jax

import jaxreg
from jaxreg.cli.cache import warn_if_cache_is_not_private
from jaxreg.cli.messages import show, show_json
from jaxreg.runtime.cache import get_cache_directory

CUDA_13_DRIVER = 580
_HIDING = {"JAX_PLATFORMS": ("cpu",), "CUDA_VISIBLE_DEVICES": ("", "-1")}


def _unused_gpu(platform: str) -> str | None:
    """Say why an NVIDIA card is not used, if there is one."""
    if platform != "cpu" or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    name, _, driver = answer.stdout.partition("\n")[0].rpartition(", ")
    if answer.returncode or not name:
        return "NVIDIA's tools are here, but nvidia-smi finds no card. Check its driver."
    problem = f"JAX cannot use the {name} (driver {driver})."
    for variable, values in _HIDING.items():
        if os.environ.get(variable) in values:
            return f"{problem} {variable} hides it; unset that."
    extra = "cuda13" if int(driver.partition(".")[0]) >= CUDA_13_DRIVER else "cuda12"
    return f'{problem} Install its plugin, with: pip install -U "jax[{extra}]"'


def run(as_json: bool) -> None:
    """List JAX's devices, of which the first is used, and the cache."""
    try:
        devices = jax.devices()
    except RuntimeError as error:
        raise ValueError(f"JAX cannot start: {error}") from error
    found = [
        {
            "name": f"{device.platform}:{device.id}",
            "platform": device.platform,
            "kind": device.device_kind,
            "memory_bytes": (device.memory_stats() or {}).get("bytes_limit"),
        }
        for device in devices
    ]
    warn_if_cache_is_not_private()
    cache = get_cache_directory()
    unused = _unused_gpu(devices[0].platform)
    if as_json:
        versions = {"jaxreg": jaxreg.__version__, "jax": jax.__version__}
        show_json(versions | {"devices": found, "advice": unused, "cache": cache and str(cache)})
        return
    show(f"jaxreg {jaxreg.__version__}, jax {jax.__version__}")
    for each in found:
        memory = f", {each['memory_bytes'] / 2**30:.1f} GiB" if each["memory_bytes"] else ""
        show(f"  {each['name']}  {each['kind']}{memory}{' (used)' * (each is found[0])}")
    if unused:
        show(unused)
    elif devices[0].platform == "cpu":
        show("No accelerator was found.")
    show(f"Compiled programs are kept in {cache}" if cache else "Compiled programs are not kept.")
