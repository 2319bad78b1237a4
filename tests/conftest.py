import gc
import os

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import jaxreg
from jaxreg.runtime.compilation import release_programs_near_map_limit
from jaxreg.solvers.config import SolverConfig, use_solver_config
from tests.solver_support import DEVICE_EXECUTOR

# Test processes share one GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["MPLBACKEND"] = "agg"
# Idle BLAS threads would spin, and take the cores of the other test processes.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
# The tests of `solve` spend their time compiling, and unoptimized code takes half as long to make.
# The solver's own kernels set their options themselves, and so compile as they do for users.
os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=0 {os.environ.get('XLA_FLAGS', '')}"
gc.set_threshold(50_000, 20, 20)  # tracing makes objects by the million
jax.config.update("jax_num_cpu_devices", 3)
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device-executor",
        action="store_true",
        help="solve every problem with the accelerator's executor, however small it is",
    )


@pytest.fixture(scope="session", autouse=True)
def program_cache(tmp_path_factory, worker_id):
    """Give the workers of one run, and their subprocesses, a cache that is not the user's."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory if worker_id == "master" else base_directory.parent) / "programs"
    os.environ["JAXREG_CACHE"] = str(directory)
    return directory


@pytest.fixture(autouse=True)
def solver_environment(request, program_cache):
    jaxreg.use_cache(program_cache)
    release_programs_near_map_limit()  # for the tests' own jitted functions
    overrides = DEVICE_EXECUTOR if request.config.getoption("--device-executor") else {}
    with use_solver_config(SolverConfig(**overrides)):
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    """100 rows of a number, three levels, two levels and a boolean, with a response `y`."""
    columns = {"x": rng.normal(size=100), "colour": rng.choice(["red", "green", "blue"], 100)}
    columns |= {"size": rng.choice(["small", "large"], 100), "flag": rng.random(100) < 0.5}
    effects = 2 * (columns["colour"] == "red") - (columns["size"] == "small") + columns["flag"]
    return pd.DataFrame(columns | {"y": columns["x"] + effects + rng.normal(size=100)})


@pytest.fixture
def xy(rng):
    """100 x 3 standard normal, and y = X @ [1, 2, 0] + noise."""
    X = rng.normal(size=(100, 3))
    return X, X @ [1, 2, 0] + rng.normal(size=100)
