import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.stages import Lowered
from numpy.testing import assert_array_equal

from jaxreg.runtime import cache, compilation
from jaxreg.runtime.compilation import Kernel
from tests.runtime.support import run_script

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
VALUES = np.linspace(0, 1, 5)


def compute_sine(unused, values, scale):
    return jnp.sort(jnp.sin(values) * scale), values


def run_new_kernel():
    return Kernel(compute_sine).run_on_host(np.ones(2), VALUES, 2.0)[0]


@pytest.fixture
def compilations(monkeypatch):
    """Return a list that gains an element whenever XLA compiles a kernel."""
    calls = []
    compile_lowered = Lowered.compile

    def record_compilation(lowered, options):
        calls.append(options)
        return compile_lowered(lowered, options)

    monkeypatch.setattr(Lowered, "compile", record_compilation)
    return calls


def test_loaded_program_gives_identical_results(compilations):
    assert_array_equal(run_new_kernel(), run_new_kernel())
    assert len(compilations) == 1


def test_loaded_program_runs_on_its_device(compilations):
    devices = {*jax.devices(), *jax.devices("cpu")}
    for device in [*devices, *devices]:
        values = jax.device_put(VALUES, device)
        result, _ = Kernel(compute_sine)(None, values, 2.0)
        assert result.devices() == {device}
    assert len(compilations) == len(devices)


@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_captured_arrays_are_not_confused(size, convert):
    def make_kernel(value):
        constant = convert(np.where(np.arange(size) == size // 2, value, 0).astype(np.float32))
        return Kernel(jax.jit(lambda scale: (scale * constant).sum()))

    assert [make_kernel(value).run_on_host(1.0) for value in (1, 2, 1, 2)] == [1, 2, 1, 2]


def test_key_depends_on_the_environment(monkeypatch):
    device = jax.devices()[0]
    keys = {cache.compute_key("module", {}, device), cache.compute_key("module", {"a": 1}, device)}
    monkeypatch.setenv("XLA_FLAGS", "--another_flag")
    keys.add(cache.compute_key("module", {}, device))
    monkeypatch.setattr(cache, "_describe_cpu", lambda: "another vendor")
    keys.add(cache.compute_key("module", {}, device))
    assert len(keys) == 4


@pytest.mark.parametrize("has_valid_checksum", [False, True])
def test_unloadable_entry_is_replaced(cache_directory, compilations, has_valid_checksum):
    expected = run_new_kernel()
    (file,) = cache_directory.iterdir()
    if has_valid_checksum:
        cache.write_entry(file, b"not an executable")
    else:
        file.write_bytes(file.read_bytes()[:-10])
    assert_array_equal(run_new_kernel(), expected)
    assert_array_equal(run_new_kernel(), expected)
    assert len(compilations) == 2


def test_program_with_a_callback_is_not_stored(cache_directory):
    def call_numpy(values):
        return jax.pure_callback(np.negative, jax.typeof(values), values)

    assert Kernel(call_numpy).run_on_host(np.ones(1, np.float32)) == -1
    assert not list(cache_directory.iterdir())


def test_settings_select_the_directory(cache_directory, tmp_path, monkeypatch):
    assert cache.get_cache_directory() == cache_directory
    monkeypatch.setenv("JAXREG_CACHE", "off")
    assert cache.get_cache_directory() is None
    monkeypatch.delenv("JAXREG_CACHE")
    assert "jaxreg" in cache.get_configured_directory().parts
    cache.use_cache(tmp_path / "other")
    assert cache.get_cache_directory() == tmp_path / "other"
    cache.use_cache(None)
    assert cache.get_cache_directory() is None


@requires_posix
def test_directory_that_is_not_private_is_not_used(cache_directory, compilations, monkeypatch):
    run_new_kernel()
    cache_directory.chmod(0o770)
    run_new_kernel()
    cache_directory.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: cache_directory.stat().st_uid + 1)
    run_new_kernel()
    assert len(compilations) == 3


def test_unusable_directory_is_not_an_error(cache_directory):
    cache_directory.write_text("a file")
    assert run_new_kernel().shape == VALUES.shape
    cache.write_entry(cache_directory / "entry.program", b"content")
    assert cache.read_entry(cache_directory / "entry.program") is None


def test_least_recently_used_entry_is_evicted(monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2500)
    directory = cache.get_cache_directory()
    (directory / "notes.txt").write_bytes(bytes(5000))
    for timestamp, name in enumerate(["a.program", "b.program"]):
        cache.write_entry(directory / name, bytes(1000))
        os.utime(directory / name, (timestamp, timestamp))
    assert cache.read_entry(directory / "a.program") == bytes(1000)
    cache.write_entry(directory / "c.program", bytes(1000))
    assert {file.name for file in directory.iterdir()} == {"a.program", "c.program", "notes.txt"}


def test_clear_programs_keeps_the_entries(compilations):
    sine = Kernel(compute_sine)
    sine.run_on_host(None, VALUES, 1.0)
    compilation.clear_programs()
    assert not compilation._programs
    sine.run_on_host(None, VALUES, 1.0)
    assert len(compilations) == 1


FACTORIZATION_SCRIPT = """
import jax, numpy as np
from jaxreg.runtime import cache
from jaxreg.runtime.compilation import Kernel

settings = dict(jax.config.values)
write_entry = cache.write_entry
cache.write_entry = lambda *arguments: (print("stored"), write_entry(*arguments))
factorize = Kernel(lambda matrix: jax.numpy.linalg.cholesky(4 * matrix))
print(factorize.run_on_host(np.eye(3)).sum(), jax.config.values == settings)
"""


def test_lapack_program_runs_in_a_second_process():
    assert run_script(FACTORIZATION_SCRIPT) == "stored\n6.0 True"
    assert run_script(FACTORIZATION_SCRIPT) == "6.0 True"


def test_cache_works_next_to_the_cache_of_jax(cache_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "jax"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    monkeypatch.setenv("JAXREG_CACHE", "off")
    assert run_script(FACTORIZATION_SCRIPT) == "6.0 True"
    monkeypatch.setenv("JAXREG_CACHE", str(cache_directory))
    assert run_script(FACTORIZATION_SCRIPT) == "stored\n6.0 True"
    assert run_script(FACTORIZATION_SCRIPT) == "6.0 True"
