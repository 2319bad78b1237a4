"""What jaxreg does to JAX: its settings, its compilations and the programs it lowers."""

import importlib
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import jaxreg
from jaxreg.drivers import path_solver
from jaxreg.runtime.compilation import Kernel
from tests.references import Reference, simulate, worst_gap
from tests.solver_support import DEVICE_EXECUTOR, configure_solver, record_compilations


def find_kernels():
    """Return every `Kernel` that a module of the package binds to a name."""
    names = (info.name for info in pkgutil.walk_packages(jaxreg.__path__, "jaxreg."))
    modules = (importlib.import_module(name) for name in names if not name.endswith("__main__"))
    return {
        value
        for module in modules
        for value in list(vars(module).values())
        if type(value) is Kernel
    }


def assert_full_precision(text, min_product_count):
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) >= min_product_count
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)


def test_importing_and_calling_change_no_setting():
    program = """
import sys, jax
before = dict(jax.config.values)
import jaxreg
jaxreg.cv, jaxreg.solve, jaxreg.load
assert not jax.live_arrays()
heavy = "formulaic matplotlib optax pandas scipy.linalg sklearn tqdm typer"
assert not set(heavy.split()) & set(sys.modules)
jaxreg.fit([[0], [1], [3]], [1, 2, 2], 0.1, l1_ratio=0)
assert {name: jax.config.values[name] for name in before} == before
assert jax.numpy.ones(1).dtype == "float32"
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_a_first_use_inside_jit_leaves_the_callers_programs_cached():
    program = """
import jax, numpy as np, jaxreg
traces = []

@jax.jit
def top(X):
    traces.append((jaxreg.solve, jaxreg.cv, jaxreg.load))
    return jaxreg.lambda_max(X, X[:, 0])

assert top(np.eye(3)) == top(np.eye(3))
assert len(traces) == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_many_small_factors_at_once_do_not_hang_under_xlas_own_settings():
    program = """
import jax, numpy as np, jaxreg
from tests.references import Reference, simulate, worst_gap

X, y = simulate(np.random.default_rng(0), 200, 25)
for seed in range(20):
    path = jaxreg.cv(X, y, folds=23, seed=seed).path
assert worst_gap(Reference(X, y), path) < 1e-6
jax.config.update("jax_enable_x64", True)
folds = 1.0 * (np.arange(200) % 12 != np.arange(13)[:, None])
fits = jax.jit(jax.vmap(lambda w: jaxreg.solve_path(X, y, path.lambdas, weights=w)))(folds)
assert fits.converged.all()
np.testing.assert_allclose(fits.coef[-1], path.coef, atol=1e-5)
"""
    plain = os.environ | {"XLA_FLAGS": ""}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", program], check=True, cwd=root, env=plain, timeout=300)


def test_other_data_in_a_new_process_takes_its_programs_from_the_cache(tmp_path):
    program = """
import sys, jaxreg, numpy as np
assert "jax" not in sys.modules
n, p = map(int, sys.argv[1:])
X = np.random.default_rng(n).normal(size=(n, p))
assert jaxreg.cv(X, X[:, 0] + X[:, 1] ** 3 > 0.5 * X[::-1, 0], family="binomial").converged
"""
    environment = os.environ | {"JAXREG_CACHE": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}

    def count_compilations(*shape):
        command = [sys.executable, "-c", program, *map(str, shape)]
        result = subprocess.run(
            command, text=True, env=environment, capture_output=True, check=True
        )
        return result.stderr.count("Finished XLA compilation")

    first_count = count_compilations(90, 4)
    assert 0 < first_count <= 3
    assert count_compilations(120, 9) == 0
    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    assert count_compilations(90, 4) == first_count


def test_the_blas_thread_limit_is_restored(xy):
    before = threadpool_info()
    jaxreg.cv(*xy)
    assert threadpool_info() == before


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("overrides", [{}, DEVICE_EXECUTOR], ids=["host", "device"])
def test_a_second_call_of_the_same_size_class_compiles_nothing(rng, family, overrides, monkeypatch):
    options = {"family": family, "lambda_min_ratio": 1e-3}
    with configure_solver(**overrides):
        jaxreg.cv(*simulate(rng, 100, 8, family), l1_ratio=[1, 0.5, 0], **options)
        compiled = record_compilations(monkeypatch)
        options |= {"weights": rng.random(109), "standardize": False, "tol": 1e-7, "seed": 3}
        assert jaxreg.cv(*simulate(rng, 109, 11, family), l1_ratio=[0.3, 0], **options).converged
    # These two read X before it is padded.
    assert set(compiled) <= {"_compute_extents_on_device", "_transform_on_device"}


def test_every_kernel_exports_for_cuda_at_full_precision(rng, monkeypatch):
    texts = {}

    def export_once(call):
        def export_and_call(kernel, *arguments):
            if kernel not in texts:
                with jax.enable_x64(True):
                    texts[kernel] = jax.export.export(kernel.build_jitted(), platforms=["cuda"])(
                        *arguments
                    ).mlir_module()
            return call(kernel, *arguments)

        return export_and_call

    monkeypatch.setattr(Kernel, "__call__", export_once(Kernel.__call__))
    monkeypatch.setattr(Kernel, "run_on_host", export_once(Kernel.run_on_host))
    X, y = simulate(rng, 100, 3)
    jaxreg.path(X, y, family=jaxreg.Family(lambda y, eta: (y - eta) ** 4 + (y - eta) ** 2))
    jaxreg.cv(*simulate(rng, 2000, 3, "binomial"), family="binomial")
    with configure_solver(**DEVICE_EXECUTOR):
        jaxreg.cv(X, y, [0.1], "loo", l1_ratio=0, standardize=False, penalty_factor=[0, 1, 1])
        jaxreg.fit(*simulate(rng, 20, 100, "binomial"), 0.1, family="binomial", l1_ratio=0)
        jaxreg.fit(*simulate(rng, 40, 2000), 0.1, l1_ratio=0.1)
        jaxreg.cv(X, np.c_[y, -y], [0.1], l1_ratio=0)
        jaxreg.stepwise(X, y + rng.normal(size=100) > 0, "binomial")
    with configure_solver(**DEVICE_EXECUTOR, max_newton_steps=0, max_failure_count=1):
        jaxreg.cv(X, y, [0.1], 2, penalty_factor=[0, 1, 1], keep=True)
    assert {kernel.__name__ for kernel in find_kernels() - set(texts)} == set()
    assert_full_precision("\n".join(texts.values()), 50)


def test_the_traced_functions_export_for_cuda_at_full_precision(xy, x64):
    def compute_objective(X, y):
        lam = jaxreg.lambda_max(X, y) / 2
        return jaxreg.objective(*jaxreg.solve(X, y, lam)[:2], X, y, lam)

    exported = jax.export.export(jax.jit(jax.grad(compute_objective)), platforms=["cuda"])(*xy)
    assert_full_precision(exported.mlir_module(), 20)


def test_the_iteration_exports_for_cuda_on_shared_rows(rng, monkeypatch):
    (X, y), run_iteration, texts = simulate(rng, 301, 7, "binomial"), path_solver.run_iteration, []

    def export_and_run(*arguments):
        if not texts:
            texts.append(
                jax.export.export(run_iteration.build_jitted(), platforms=["cuda"])(
                    *arguments
                ).mlir_module()
            )
        return run_iteration(*arguments)

    monkeypatch.setattr(path_solver, "run_iteration", export_and_run)
    jaxreg.fit(X, y, 0.1, family="binomial", devices=jax.devices("cpu"))
    assert "all_reduce" in texts[0]
    assert_full_precision(texts[0], 1)


@configure_solver(force_device_executor=True)
def test_a_batch_of_gradients_with_the_accelerator_plans(rng, x64):
    X, y = simulate(rng, 21, 90, "binomial")
    weights, lambdas = rng.uniform(0.5, 2, (2, 21)), np.array([0.1, 0.02])

    def total(weights):
        path = jaxreg.solve_path(X, y, lambdas, family="binomial", l1_ratio=0.5, weights=weights)
        return path.coef.sum(), path.coef

    batched = jax.jit(jax.vmap(jax.grad(total, has_aux=True)))
    text = jax.export.export(batched, platforms=["cuda"])(weights).mlir_module()
    assert_full_precision(text, 21)
    gradient, coef = batched(weights)
    assert_allclose(np.sum(gradient * weights, axis=1), 0, atol=1e-9)  # their scale is immaterial
    assert_allclose(
        coef[1, 1], Reference(X, y, "binomial", 0.5, weights[1]).solve(0.02)[0], atol=1e-4
    )


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_the_accelerator_executor_gives_the_same_answer(rng, family):
    X, y = simulate(rng, 40, 400, family)
    expected = jaxreg.cv(X, y, 40, 3, family=family)
    with configure_solver(**DEVICE_EXECUTOR) as methods:
        result = jaxreg.cv(np.asfortranarray(X), y, 40, 3, family=family)
        assert {"device executor", "schur"} <= set(methods)
        assert worst_gap(Reference(X, y, family), result.path) < 1e-6
        assert_allclose(result.fold_scores, expected.fold_scores, rtol=1e-3)
        X[3, 5] = np.nan
        with pytest.raises(ValueError, match=r"Column 5 .* row 3"):
            jaxreg.cv(X, y, family=family)
