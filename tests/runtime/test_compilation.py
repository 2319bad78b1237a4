import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_array_equal

from jaxreg.runtime import compilation
from jaxreg.runtime.compilation import Kernel, kernel
from jaxreg.runtime.devices import get_host_device


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Monomial:
    values: np.ndarray
    degree: int = field(metadata={"static": True})


@kernel("sign")
def evaluate_monomial(monomial, sign, scale, unused=None):
    return {"result": Monomial(sign * scale * monomial.values**monomial.degree, 1), "none": None}


@kernel()
def add_arrays(first, second):
    return first + second


@pytest.mark.parametrize("run", [evaluate_monomial, evaluate_monomial.run_on_host])
def test_static_arguments_and_fields_select_the_program(run):
    values = np.arange(3.0)
    for degree, sign, scale in [(2, 1, 0.5), (3, 1, 0.5), (2, -1, 0.5), (2, -1, 2.0), (2, -1, 3)]:
        output = run(Monomial(values, degree), sign, scale, np.ones(2))
        assert_array_equal(output["result"].values, sign * scale * values**degree)
        assert output["none"] is None


def test_unknown_static_argument_is_rejected():
    with pytest.raises(ValueError, match=r"static_argnames \['size'\]"):
        Kernel(lambda values: values, "size")


def test_run_on_host_keeps_float64_and_does_not_copy():
    with jax.enable_x64(False):
        result = add_arrays.run_on_host(np.ones(2), 1e-12)
        assert add_arrays(np.ones(2), 1e-12).dtype == np.float32
    assert type(result) is np.ndarray
    assert not result.flags.owndata
    assert_array_equal(result, 1 + 1e-12)


def test_kernel_runs_on_the_device_of_its_first_array():
    first, last = jax.devices("cpu")[0], jax.devices("cpu")[-1]
    result = add_arrays(jax.device_put(np.ones(2), last), jax.device_put(np.ones(2), first))
    assert result.devices() == {last}
    with jax.default_device(last):
        assert add_arrays(np.ones(2), 1.0).devices() == {last}
        add_arrays.run_on_host(np.ones(17), 1.0)
    assert list(compilation._programs)[-1].placement == get_host_device()


def test_outputs_on_a_mesh_are_replicated():
    mesh = Mesh(jax.devices("cpu"), ("rows",))
    values = np.arange(2.0 * mesh.size)
    for partition in (PartitionSpec("rows"), PartitionSpec()):
        result = add_arrays(jnp.ones(()), jax.device_put(values, NamedSharding(mesh, partition)))
        assert result.sharding == NamedSharding(mesh, PartitionSpec())
        assert_array_equal(result, values + 1)


def test_kernel_ignores_the_callers_trace_mesh_and_promotion_rules():
    multiply = Kernel(lambda first, second: first * second)

    def compute_result(size):
        return multiply.run_on_host(np.ones((2, size)), np.full(size, 2)).sum()

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert compute_result(1) == 4
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("rows",))):
        assert compute_result(2) == 8
    assert jax.jit(lambda: compute_result(3))() == 12


def test_jit_traces_with_the_highest_precision():
    jitted = Kernel(lambda matrix, power: (matrix @ matrix) ** power, "power").build_jitted()
    assert "HIGHEST" in jitted.lower(np.ones((2, 2), np.float32), 2).as_text()


def test_threads_share_one_compilation_and_signatures_compile_concurrently():
    traced_sizes = []
    both_tracing = threading.Barrier(2, timeout=60)

    @kernel()
    def double_values(values):
        traced_sizes.append(values.size)
        both_tracing.wait()
        return 2 * values

    with ThreadPoolExecutor(6) as executor:
        results = list(executor.map(double_values.run_on_host, map(np.ones, [1, 2] * 3)))
    assert sorted(traced_sizes) == [1, 2]
    assert [result.sum() for result in results] == [2, 4] * 3


def test_maps_that_are_not_programs_cause_only_one_release(monkeypatch):
    releases = []
    monkeypatch.setattr(compilation, "_map_count_after_release", 0)
    monkeypatch.setattr(compilation, "_get_map_limit", lambda: 65_530)
    monkeypatch.setattr(compilation, "clear_programs", lambda: releases.append(map_count))
    monkeypatch.setattr(compilation, "_count_memory_maps", lambda: map_count)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    for count in (30_000, 45_000, 45_100, 50_000, 60_000, 1_000, 41_000):
        map_count = count
        compilation.release_programs_near_map_limit()
    assert releases == [45_000, 60_000, 41_000]
