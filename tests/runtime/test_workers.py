import os
import signal
import threading
from concurrent.futures import CancelledError

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from jaxreg.runtime.workers import limit_blas_threads, start_workers
from tests.runtime.support import run_script

TIMEOUT = 60
SETUP = """
import jax
from jaxreg.runtime.workers import *

def run_map():
    with start_workers(jax.devices(), print) as workers:
        workers.thread_count = 2
        return workers.map_jobs(abs, [-1, -2])
"""


def get_blas_thread_counts(_=None):
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


@pytest.fixture
def workers(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 6)
    with start_workers(jax.devices()[-1:], lambda fit_count: None) as started:
        yield started


def test_map_uses_every_core_and_keeps_the_order(workers):
    barrier = threading.Barrier(6, timeout=TIMEOUT)

    def compute_square(value):
        barrier.wait()
        return value**2

    assert workers.run_job(lambda: workers.map_jobs(compute_square, range(12))) == [
        i**2 for i in range(12)
    ]
    assert workers.map_jobs(compute_square, []) == []


@pytest.mark.parametrize("item_count", [1, 3])
def test_jobs_run_in_float64_on_the_device_without_numpy_warnings(workers, item_count):
    def describe_context(_):
        array = jnp.ones(1)
        return array.dtype, array.devices(), np.ones(1)[0] / 0

    expected = [(np.float64, {workers.device}, np.inf)] * item_count
    assert workers.map_jobs(describe_context, range(item_count)) == expected


def test_job_is_not_traced_by_the_callers_jit(workers):
    assert jax.jit(lambda: workers.run_job(lambda: float(jnp.ones(2).sum())))() == 2


def test_single_and_serial_jobs_run_in_the_calling_thread(workers):
    def describe_thread(_):
        return threading.get_ident(), get_blas_thread_counts()

    expected = describe_thread(None)
    assert workers.map_jobs(describe_thread, [0]) == [expected]
    workers.run_serially()
    assert workers.map_jobs(describe_thread, [0, 1]) == [expected] * 2


def test_nested_map_starts_no_threads(workers):
    def run_nested_map(_):
        return set(workers.map_jobs(lambda _: threading.get_ident(), range(3))) - {
            threading.get_ident()
        }

    assert workers.map_jobs(run_nested_map, range(2)) == [set(), set()]


@pytest.mark.parametrize("error_type", [ZeroDivisionError, KeyboardInterrupt])
def test_map_raises_without_waiting_and_cancels_the_other_jobs(workers, error_type):
    has_started = threading.Event()
    has_raised = threading.Event()
    is_cancelled = threading.Event()

    def run_job(index):
        if index == 0:
            has_started.wait(TIMEOUT)
            if error_type is KeyboardInterrupt:
                return signal.raise_signal(signal.SIGINT)
            raise error_type
        has_started.set()
        has_raised.wait(TIMEOUT)
        try:
            workers.report_checkpoint()
        except CancelledError:
            is_cancelled.set()

    with pytest.raises(error_type):
        workers.map_jobs(run_job, [0, 1])
    has_raised.set()
    assert is_cancelled.wait(TIMEOUT)


def test_checkpoint_reports_progress_until_the_workers_stop():
    counts = []
    with start_workers(jax.devices(), counts.append) as workers:
        workers.map_jobs(workers.report_checkpoint, [1, 2, 3])
    assert sorted(counts) == [1, 2, 3]
    with pytest.raises(CancelledError):
        workers.report_checkpoint()


def test_resource_exhaustion_becomes_a_memory_error():
    with pytest.raises(MemoryError, match="memory_limit"), start_workers(jax.devices(), print):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")


def test_blas_limits_nest_and_are_restored(workers):
    original = get_blas_thread_counts()
    assert workers.map_jobs(get_blas_thread_counts, range(6)) == [[1] * len(original)] * 6
    assert workers.map_jobs(get_blas_thread_counts, range(3))[0] == [min(2, n) for n in original]
    with limit_blas_threads(1):
        with limit_blas_threads(2):
            assert set(get_blas_thread_counts()) <= {1}
        assert set(get_blas_thread_counts()) <= {1}
    assert get_blas_thread_counts() == original


def test_limit_applies_to_scipy_imported_inside_it():
    source = """
import sys, threadpoolctl
def get_counts():
    return {info["num_threads"] for info in threadpoolctl.threadpool_info()}
original = get_counts()
with limit_blas_threads(1):
    print("scipy.linalg" in sys.modules, import_scipy_linalg().__name__, get_counts() <= {1})
print(get_counts() == original)
"""
    assert run_script(SETUP + source) == "False scipy.linalg True\nTrue"


def test_map_in_a_thread_that_outlives_the_main_thread():
    source = """
import threading
threading.Thread(target=lambda: (threading.main_thread().join(), print(run_map()))).start()
"""
    assert run_script(SETUP + source) == "[1, 2]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_raises_only_if_jax_has_started():
    source = """
import os
for _ in range(2):
    if os.fork() == 0:
        try:
            print(run_map(), flush=True)
        except RuntimeError as error:
            print("'spawn' or 'forkserver'" in str(error), flush=True)
        os._exit(0)
    os.wait()
    run_map()
"""
    assert run_script(SETUP + source) == "[1, 2]\nTrue"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_first_fit_in_a_forked_child_raises():
    source = """
import os, jax, jaxreg
jax.numpy.ones(3).block_until_ready()
if os.fork() == 0:
    try:
        jaxreg.fit([[0], [1], [2]], [0, 1, 3], 0.1)
    except RuntimeError as error:
        print("forked" in str(error), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_script(source) == "True"
