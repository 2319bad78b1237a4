"""The memory limit of a device."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import jax

from jaxreg.runtime.devices import is_cpu

HOST_MEMORY_FRACTION = 0.8
ACCELERATOR_MEMORY_FRACTION = 0.9


def get_memory_limit(device: jax.Device) -> float:
    """Return the number of bytes that a fit may use on `device`."""
    if is_cpu(device):
        return HOST_MEMORY_FRACTION * _get_host_memory()
    statistics = device.memory_stats() or {}
    return ACCELERATOR_MEMORY_FRACTION * statistics.get("bytes_limit", math.inf)


def is_too_large(X: Any, limit: float) -> bool:
    """Return whether a float64 copy of `X` would take more than half of `limit` bytes."""
    return bool(8 * X.size > 0.5 * limit)


@cache
def _get_host_memory() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical_bytes, _read_cgroup_limit(Path("/proc/self")))


def _read_cgroup_limit(process_directory: Path) -> float:
    """Return the smallest memory limit of the process's cgroup and its ancestors."""
    try:
        limit_files = list(_find_limit_files(process_directory))
    except OSError, ValueError:
        return math.inf
    return min(map(_read_limit, limit_files), default=math.inf)


def _find_limit_files(process_directory: Path) -> Iterator[Path]:
    cgroup_paths = {}
    for line in (process_directory / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            cgroup_paths["cgroup"] = PurePosixPath(path)
    for line in (process_directory / "mountinfo").read_text(errors="replace").splitlines():
        mount_fields, _, filesystem_fields = line.partition(" - ")
        filesystem = filesystem_fields.partition(" ")[0]
        if filesystem not in cgroup_paths:
            continue
        if filesystem == "cgroup" and "memory" not in filesystem_fields.split()[-1].split(","):
            continue
        mount_root, mount_point = mount_fields.split()[3:5]
        # A container can have its own cgroup mounted as the root of the hierarchy.
        path_in_mount = PurePosixPath()
        if cgroup_paths[filesystem].is_relative_to(mount_root):
            path_in_mount = cgroup_paths[filesystem].relative_to(mount_root)
        file_name = "memory.max" if filesystem == "cgroup2" else "memory.limit_in_bytes"
        for directory in (path_in_mount, *path_in_mount.parents):
            yield Path(mount_point, directory, file_name)


def _read_limit(file: Path) -> float:
    try:
        return int(file.read_text())
    except OSError, ValueError:  # cgroup v2 writes "max" for no limit
        return math.inf
