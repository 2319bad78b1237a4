"""Progress, interruption, threads, the demo and the docstrings' examples."""

import _thread
import doctest
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import jaxreg
from jaxreg.cli.main import app
from jaxreg.drivers import path_solver
from jaxreg.solvers.config import SolverConfig, use_solver_config
from tests.references import simulate


def test_progress_counts_every_fit_and_is_off_away_from_a_terminal(xy, capsys):
    jaxreg.cv(*xy)
    assert capsys.readouterr() == ("", "")
    jaxreg.cv(*xy, l1_ratio=[0, 1], lambda_min_ratio=1e-3, progress=True)
    assert "2200/2200" in capsys.readouterr().err


def test_an_interrupt_stops_the_work_and_leaves_jaxreg_usable(rng, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    X, y = simulate(rng, 300, 200)  # enough columns for a batch on each thread
    expected, run_iteration = jaxreg.cv(X, y, 20).mean, path_solver.run_iteration.function
    threads, first, caught = [], threading.Lock(), threading.Event()

    def run_interrupted_iteration(*arguments):
        threads.append(threading.current_thread())
        if first.acquire(blocking=False):
            _thread.interrupt_main()
        assert caught.wait(60)  # the caller gets control while an iteration is still under way
        return run_iteration(*arguments)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    with monkeypatch.context() as patch, use_solver_config(SolverConfig()):
        patch.setattr(path_solver.run_iteration, "function", run_interrupted_iteration)
        with pytest.raises(KeyboardInterrupt):
            jaxreg.cv(X, y, 20)
        caught.set()
        for thread in list(threads):
            thread.join()
    assert len(threads) == len(set(threads))  # no thread began a second iteration
    assert_allclose(jaxreg.cv(X, y, 20).mean, expected, rtol=1e-6)


def test_calls_from_several_threads(xy):
    def mean(seed):
        return jaxreg.cv(*xy, seed=seed, lambda_min_ratio=1e-3).mean

    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(mean, range(4))), list(map(mean, range(4))), rtol=1e-6)


def test_demo(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXREG_CACHE", str(tmp_path / "cache"))
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0
    for text in ("device", "lambda_min", "deviance", "bmi", "'malignant'", "Time:"):
        assert text in result.output


@pytest.mark.parametrize(
    "name", [name for name in jaxreg.__all__ if name.islower() or name == "Family"]
)
def test_docstring_examples(name):
    (example,) = (
        test for test in doctest.DocTestFinder().find(getattr(jaxreg, name)) if test.examples
    )
    assert doctest.DocTestRunner().run(example) == (0, len(example.examples))
