"""The host threads that run a fit, and the thread limit of BLAS."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any
lazy from concurrent.futures import CancelledError

import jax
import numpy as np
lazy from threadpoolctl import ThreadpoolController

from jaxreg.runtime.compilation import top_level_context
from jaxreg.runtime.forking import check_not_forked

# A wait without a timeout is not interrupted by Ctrl-C on every platform.
POLL_INTERVAL_SECONDS = 0.1


class _BlasLimiter:
    """Applies the smallest thread limit in force to every loaded BLAS library.

    A library's thread count is global to the process, so concurrent fits share one limiter.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: list[int] = []
        self._libraries: list[Any] | None = None
        self._includes_scipy = False
        self._original_counts: dict[str, int] = {}

    def add_limit(self, count: int) -> None:
        with self._lock:
            self._limits.append(count)
            self._apply_limits()

    def remove_limit(self, count: int) -> None:
        with self._lock:
            self._limits.remove(count)
            self._apply_limits()

    def rescan_libraries(self) -> None:
        with self._lock:
            self._libraries = None
            if self._limits:
                self._apply_limits()

    def _apply_limits(self) -> None:
        # The scan takes milliseconds, so it is repeated only after SciPy has loaded its BLAS.
        has_scipy = "scipy.linalg._fblas" in sys.modules
        if self._libraries is None or has_scipy != self._includes_scipy:
            self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            self._includes_scipy = has_scipy
        for library in self._libraries:
            if (current_count := library.num_threads) is None:
                continue
            original_count = self._original_counts.setdefault(library.filepath, current_count)
            if (count := min([original_count, *self._limits])) != current_count:
                library.set_num_threads(count)
        if not self._limits:
            self._original_counts.clear()


_blas_limiter = _BlasLimiter()


@contextmanager
def limit_blas_threads(count: int) -> Iterator[None]:
    """Limit every BLAS library to at most `count` threads, and restore its count afterwards.

    Idle OpenBLAS threads spin. Next to other busy threads, that makes a small factorization ten
    times slower.
    """
    _blas_limiter.add_limit(count)
    try:
        yield
    finally:
        _blas_limiter.remove_limit(count)


@cache
def import_scipy_linalg() -> ModuleType:
    """Import and return `scipy.linalg`, and apply any thread limit in force to its BLAS."""
    import scipy.linalg.cython_blas
    import scipy.linalg.cython_lapack

    _blas_limiter.rescan_libraries()
    return scipy.linalg


class _ThreadState(threading.local):
    # In a worker thread, the event that is set when its `map_jobs` has returned or raised.
    map_finished: threading.Event | None = None


_thread_state = _ThreadState()


class Workers:
    """Runs jobs in float64 on `device`, in parallel where possible, and reports their progress.

    XLA and BLAS run a small product on one core, so independent jobs are what uses the others.
    """

    def __init__(
        self, devices: Sequence[jax.Device], report_progress: Callable[[int], object]
    ) -> None:
        check_not_forked()
        self.devices = devices
        self.device = next(
            device for device in devices if device.process_index == device.client.process_index()
        )
        self._core_count = os.process_cpu_count() or 1
        self.thread_count = max(self._core_count, len(devices))
        self._report_progress = report_progress
        self._progress_lock = threading.Lock()
        self._is_stopped = False

    def run_job[Result](self, function: Callable[[], Result]) -> Result:
        """Run one job in the calling thread."""
        with (
            top_level_context(),
            jax.enable_x64(True),
            jax.default_device(self.device),
            np.errstate(all="ignore"),
        ):
            return function()

    def map_jobs[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Return `function(item)` for each item. The first error is raised immediately.

        Inside a job of another parallel call, the jobs run serially: the cores are in use.
        """
        thread_count = min(self.thread_count, len(items))
        if thread_count <= 1 or _thread_state.map_finished is not None:
            return self.run_job(lambda: [function(item) for item in items])
        with limit_blas_threads(max(self._core_count // thread_count, 1)):
            return self._map_on_threads(function, items, thread_count)

    def _map_on_threads(self, function: Callable, items: Sequence, thread_count: int) -> list:
        # ThreadPoolExecutor rejects jobs once the main thread has exited.
        queue = deque(enumerate(items))
        results: dict[int, Any] = {}
        errors: list[BaseException] = []
        finished = threading.Event()

        def process_queue() -> None:
            while not finished.is_set():
                try:
                    index, item = queue.popleft()
                except IndexError:
                    return
                results[index] = function(item)
                if len(results) == len(items):
                    finished.set()

        def run_thread() -> None:
            _thread_state.map_finished = finished
            try:
                self.run_job(process_queue)
            except BaseException as error:
                errors.append(error)
                finished.set()

        try:
            for _ in range(thread_count):
                try:
                    threading.Thread(target=run_thread, name="jaxreg").start()
                except RuntimeError:  # the thread limit is reached, or the interpreter is exiting
                    self.run_job(process_queue)
                    break
            while not finished.wait(POLL_INTERVAL_SECONDS):
                pass
        finally:
            finished.set()
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(items))]

    def run_serially(self) -> None:
        """Run all later jobs one at a time, as programs that span several devices require."""
        self.thread_count = 1

    def report_checkpoint(self, fit_count: int = 0) -> None:
        """Report `fit_count` finished fits, or raise CancelledError if the run was abandoned."""
        map_finished = _thread_state.map_finished
        if self._is_stopped or (map_finished is not None and map_finished.is_set()):
            raise CancelledError
        with self._progress_lock:
            self._report_progress(fit_count)

    def cancel_jobs(self) -> None:
        """Cancel every job at its next checkpoint."""
        self._is_stopped = True


@contextmanager
def start_workers(
    devices: Sequence[jax.Device], report_progress: Callable[[int], object]
) -> Iterator[Workers]:
    """Provide workers on `devices`, and stop them on exit."""
    workers = Workers(devices, report_progress)
    try:
        yield workers
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise MemoryError(
            f"The device ({workers.device.device_kind}) ran out of memory. Pass a memory_limit, in "
            "bytes, well below its free memory, so that X is read in blocks and fewer folds run "
            "at once. Or pass more devices, or stop other programs that use this one."
        ) from error
    finally:
        workers.cancel_jobs()
