import math
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxreg.runtime import devices, memory
from jaxreg.runtime.files import write_atomically


def test_default_device_follows_the_threads_setting():
    with jax.default_device(jax.devices()[-1]):
        assert devices.get_default_device() == jax.devices()[-1]
    with jax.default_device("cpu"):
        assert devices.is_cpu(devices.get_default_device())


@pytest.mark.parametrize(("platform", "expected"), [("METAL", "cpu"), ("tpu", "cpu"), ("gpu",) * 2])
def test_default_device_has_float64(monkeypatch, platform, expected):
    devices.get_host_device()
    monkeypatch.setattr(jax, "local_devices", lambda backend: [SimpleNamespace(platform=platform)])
    assert devices.get_default_device().platform == expected


def test_memory_limits():
    assert memory.get_memory_limit(devices.get_host_device()) > 1e8
    gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 1000})
    assert memory.get_memory_limit(gpu) == 900
    assert memory.is_too_large(np.ones(10, np.int8), 159)
    assert not memory.is_too_large(np.ones(10, np.int8), 160)


@pytest.mark.parametrize(
    ("membership", "mount_root", "limits", "expected"),
    [
        ("0::/a/b", "/", {"a/b": "max", "a": "500", ".": "900"}, 500),
        ("0::/", "/", {".": "700"}, 700),
        ("0::/a", "/", {"a": "max"}, math.inf),
        ("4:cpu,memory:/a/b", "/", {"a/b": "300", "a": "800"}, 300),
        ("4:memory:/docker/id/job", "/docker/id", {"job": "200", ".": "400"}, 200),
    ],
)
def test_cgroup_limit(tmp_path, membership, mount_root, limits, expected):
    is_version_2 = membership.startswith("0::")
    filesystem = "cgroup2 cgroup2 rw" if is_version_2 else "cgroup cgroup rw,memory"
    file_name = "memory.max" if is_version_2 else "memory.limit_in_bytes"
    mount_point = tmp_path / "mount"
    (tmp_path / "cgroup").write_text(f"9:pids:/other\n{membership}\n")
    (tmp_path / "mountinfo").write_text(f"30 20 0:26 {mount_root} {mount_point} rw - {filesystem}")
    for path, limit in limits.items():
        (mount_point / path).mkdir(parents=True, exist_ok=True)
        (mount_point / path / file_name).write_text(f"{limit}\n")
    assert memory._read_cgroup_limit(tmp_path) == expected


def test_no_cgroup_means_no_limit(tmp_path):
    assert memory._read_cgroup_limit(tmp_path) == math.inf


def test_failed_write_leaves_the_file_unchanged(tmp_path):
    file = tmp_path / "model"
    write_atomically(file, b"first")
    with pytest.raises(TypeError):
        write_atomically(file, "not bytes")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]
    with pytest.raises(FileNotFoundError, match="does not exist"):
        write_atomically(tmp_path / "missing" / "model", b"")
