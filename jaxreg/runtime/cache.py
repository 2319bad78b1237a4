"""The on-disk cache of compiled programs.

An entry is the SHA-256 checksum of a serialized XLA executable, followed by that executable. Its
name is a hash of the lowered module and of everything else that determines the machine code.
"""

import hashlib
import os
import platform
import sys
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
lazy import subprocess

lazy import jax
lazy import jaxlib
lazy import numpy as np
lazy import platformdirs

MAX_CACHE_BYTES = 500e6
ENTRY_SUFFIX = ".program"
_CHECKSUM_BYTES = 32
# The other fields of /proc/cpuinfo, such as the clock rate, vary between reads or cores.
_CPU_FIELDS = frozenset(
    {"vendor_id", "cpu family", "model", "model name", "stepping", "flags"}  # x86
    | {"CPU implementer", "CPU architecture", "CPU variant", "CPU part", "Features"}  # ARM
    | {"cpu", "isa", "uarch", "features"}  # POWER, RISC-V, s390
)

_is_overridden = False
_override_directory: Path | None = None


def use_cache(folder: str | os.PathLike | None) -> None:
    """Set the directory in which compiled programs are cached for later processes.

    The cache is on by default, in the directory that the environment variable `JAXREG_CACHE`
    names, or else in the user's cache directory. `JAXREG_CACHE=off` disables it. This function
    overrides both. The cache does not serve `solve`, `solve_path`, `objective` and `lambda_max`,
    which are part of the caller's programs. Above 500 MB, the least recently used programs are
    deleted.

    Parameters
    ----------
    folder : path or None
        None disables the cache. Programs are machine code, so the directory is used only if it
        belongs to the current user and has mode 700, with which it is created if it is missing.
        A directory that cannot be read or written is not an error.

    Examples
    --------
    >>> import jaxreg, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     jaxreg.use_cache(directory)
    ...     jaxreg.use_cache(None)
    """
    global _is_overridden, _override_directory
    _override_directory = None if folder is None else Path(folder).expanduser().absolute()
    _is_overridden = True


def get_configured_directory() -> Path | None:
    """Return the directory that the settings name, usable or not, or None if the cache is off."""
    if _is_overridden:
        return _override_directory
    setting = os.environ.get("JAXREG_CACHE")
    if setting and setting.lower() == "off":
        return None
    try:
        if setting:
            return Path(setting).expanduser().absolute()
        return platformdirs.user_cache_path("jaxreg", appauthor=False)
    except OSError, RuntimeError:  # there is no home directory or working directory
        return None


def is_private(status: os.stat_result) -> bool:
    """Return whether a directory belongs to the current user, and nobody else has access."""
    if not hasattr(os, "geteuid"):
        return True  # Windows protects a user's directories with access control lists
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def get_cache_directory() -> Path | None:
    """Return the cache directory, created if necessary, or None if it is off or unusable."""
    if (directory := get_configured_directory()) is None:
        return None
    try:
        directory = directory.resolve()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return directory if is_private(directory.stat()) else None
    except OSError:
        return None


@cache
def _describe_cpu() -> str:
    """Return the CPU's vendor, model and features."""
    with suppress(OSError), open("/proc/cpuinfo") as stream:
        lines = []
        for line in stream:
            if line.partition(":")[0].strip() in _CPU_FIELDS:
                lines.append(line)
            elif lines and line.isspace():
                break  # the end of the first core's section
        if lines:
            return "".join(lines)
    model = platform.processor()
    if sys.platform == "darwin":
        with suppress(OSError, subprocess.SubprocessError):
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            model = subprocess.check_output(command, text=True)
    return repr((model, np.show_config("dicts")["SIMD Extensions"]))


def compute_key(module_text: str, options: dict[str, Any], device: jax.Device) -> str:
    """Return the cache key of a lowered module that is compiled with `options` for `device`."""
    environment = (
        jax.__version__,
        jaxlib.__version__,
        sorted(options.items()),
        os.environ.get("XLA_FLAGS", ""),
        jax.config.values.get("jax_disable_most_optimizations"),
        device.client.platform_version,
        device.device_kind,
        device.id,  # an executable contains its device assignment
        sys.platform,
        platform.machine(),
        _describe_cpu(),
    )
    return hashlib.sha256(f"{environment!r}\n{module_text}".encode()).hexdigest()


def read_entry(file: Path) -> bytes | None:
    """Return the serialized executable in `file`, or None if it is missing or corrupt."""
    try:
        with file.open("rb") as stream:
            # Checked on the open file, in case the directory was replaced after its own check.
            is_trusted = is_private(os.fstat(stream.fileno()))
            checksum = stream.read(_CHECKSUM_BYTES)
            content = stream.read()
    except OSError:
        return None
    if not is_trusted or hashlib.sha256(content).digest() != checksum:
        delete_entry(file)
        return None
    with suppress(OSError):
        os.utime(file)  # eviction goes by modification time
    return content


def write_entry(file: Path, content: bytes) -> None:
    """Store a serialized executable if possible, and evict entries above the size limit."""
    # No fsync: the checksum detects an entry that a crash has truncated. The suffix lets eviction
    # remove a temporary file that a killed process has left.
    temporary_file = file.with_name(f"partial-{uuid.uuid4().hex}{ENTRY_SUFFIX}")
    try:
        with open(temporary_file, "xb", opener=_open_private) as stream:
            stream.write(hashlib.sha256(content).digest())
            stream.write(content)
        temporary_file.replace(file)
        _evict_entries(file.parent)
    except OSError:
        delete_entry(temporary_file)


def delete_entry(file: Path) -> None:
    """Delete `file` if possible."""
    with suppress(OSError):
        file.unlink()


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _evict_entries(directory: Path) -> None:
    statuses = {}
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.endswith(ENTRY_SUFFIX):
                with suppress(OSError):  # another process may have evicted it
                    statuses[entry.name] = entry.stat()
    total_bytes = 0
    for name in sorted(statuses, key=lambda name: -statuses[name].st_mtime_ns):
        total_bytes += statuses[name].st_size
        if total_bytes > MAX_CACHE_BYTES:
            delete_entry(directory / name)
