"""Force the solver onto a route, and see which methods it chose."""

from contextlib import contextmanager
from dataclasses import replace

from jaxreg.runtime.compilation import Kernel
from jaxreg.solvers.config import get_solver_config, use_solver_config

DEVICE_EXECUTOR = {"force_device_executor": True, "min_accelerator_entries": 0}


@contextmanager
def configure_solver(**overrides):
    """Override fields of `SolverConfig`, and provide the names of the methods that are chosen."""
    methods = []
    with use_solver_config(replace(get_solver_config(), record_method=methods.append, **overrides)):
        yield methods


def record_compilations(monkeypatch):
    """Return a list that receives the name of each kernel that is compiled from now on."""
    names, compile_kernel = [], Kernel._compile_program

    def record_and_compile(kernel, *arguments):
        names.append(kernel.__name__)
        return compile_kernel(kernel, *arguments)

    monkeypatch.setattr(Kernel, "_compile_program", record_and_compile)
    return names
