"""Kernels: functions that are compiled once for each signature, and shared by all threads."""

import gc
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, update_wrapper, wraps
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import eval_context
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled
from jax.tree_util import PyTreeDef, default_registry

from jaxreg.runtime.devices import get_default_device, get_host_device, is_cpu
from jaxreg.runtime.executables import compile_with_cache

# Level 1 compiles faster than the default, and the code runs as fast.
CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}
# Each worker thread runs its own host kernels, so XLA's thread pool would only add wake-ups.
HOST_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "",
}
DEFAULT_MAP_LIMIT = 65_530
_SCALAR_TYPES = frozenset({bool, int, float, complex})


class _Signature(NamedTuple):
    """Everything that selects a program. It compares equal to a plain tuple of its fields."""

    kernel: Kernel
    static_values: tuple
    input_tree: PyTreeDef
    leaf_types: tuple
    placement: Any  # a device or a mesh
    is_x64_enabled: bool
    is_single_threaded: bool


class _Program(NamedTuple):
    """A compiled function from the leaves of the arguments to the leaves of the result."""

    compiled: Compiled
    output_tree: PyTreeDef


_programs: dict[tuple, _Program] = {}
_compilation_locks: dict[tuple, threading.Lock] = {}
_map_count_after_release = 0


@contextmanager
def solver_tracing_context() -> Iterator[None]:
    """Set the JAX options that the solver's code is traced with."""
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        yield


@contextmanager
def top_level_context() -> Iterator[None]:
    """Suspend the calling thread's JAX trace and mesh, which would capture our computations."""
    with eval_context():
        if jax.sharding.get_abstract_mesh().empty:
            yield
        else:
            with jax.set_mesh(None):
                yield


def clear_programs() -> None:
    """Drop all compiled programs from memory. The on-disk cache keeps its entries."""
    _programs.clear()


@cache
def _get_map_limit() -> int:
    try:
        return int(Path("/proc/sys/vm/max_map_count").read_text())
    except OSError, ValueError:
        return DEFAULT_MAP_LIMIT


def _count_memory_maps() -> int:
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:
        return 0


def release_programs_near_map_limit() -> None:
    """Release all compiled programs, JAX's too, if the process is running out of memory maps.

    Linux limits a process to 65,530 maps by default, a program can take hundreds, and XLA crashes
    when none is left. Maps that survived the previous release are not programs, so the next one
    happens when 60% of the remainder is in use.
    """
    global _map_count_after_release
    map_count = _count_memory_maps()
    baseline = _map_count_after_release = min(_map_count_after_release, map_count)
    if map_count - baseline > 0.6 * (_get_map_limit() - baseline):
        clear_programs()
        jax.clear_caches()
        gc.collect()
        _map_count_after_release = _count_memory_maps()


def _get_leaf_types(leaves: list) -> tuple:
    return tuple(
        [type(leaf) if type(leaf) in _SCALAR_TYPES else (leaf.shape, leaf.dtype) for leaf in leaves]
    )


def _colocate_leaves(leaves: list) -> tuple[Any, list]:
    """Return the mesh or device to run on, and `leaves` with those on other devices as NumPy.

    The placement is the mesh of the first array that has one, or else the first array's device.
    """
    shardings = [getattr(leaf, "sharding", None) for leaf in leaves]
    distinct = [sharding for sharding in dict.fromkeys(shardings) if sharding is not None]
    if not distinct:
        return get_default_device(), leaves
    target = next((sharding for sharding in distinct if _has_mesh(sharding)), distinct[0])
    if len(distinct) > 1:
        remote = {sharding for sharding in distinct if sharding.device_set != target.device_set}
        leaves = [
            np.asarray(leaf) if sharding in remote else leaf
            for leaf, sharding in zip(leaves, shardings, strict=True)
        ]
    return target.mesh if _has_mesh(target) else next(iter(target.device_set)), leaves


def _has_mesh(sharding: Any) -> bool:
    is_named = isinstance(sharding, NamedSharding)
    return is_named and not jax.sharding.is_single_device_sharding(sharding)


class Kernel:
    """Like `jax.jit` for a function of positional arguments, with an on-disk cache.

    Arguments are pytrees of arrays and Python scalars, except for those in `static_argnames`,
    which must be hashable. A kernel takes concrete values: under a trace, call its `function`.
    """

    def __init__(self, function: Callable, *static_argnames: str) -> None:
        code = inspect.unwrap(function).__code__  # a signature would evaluate the annotations
        names = code.co_varnames[: code.co_argcount]
        if unknown_names := set(static_argnames).difference(names):
            raise ValueError(f"static_argnames {sorted(unknown_names)} are not among {names}.")
        update_wrapper(self, function, updated=())
        self.function = function
        self._static_argnames = static_argnames
        self._static_indices = sorted(map(names.index, static_argnames))

    def build_jitted(self, **options: Any) -> Any:
        """Return the function under `jax.jit`, which is given `options`."""

        @wraps(self.function)
        def traced_function(*arguments: Any, **keywords: Any) -> Any:
            with solver_tracing_context():
                return self.function(*arguments, **keywords)

        return jax.jit(traced_function, static_argnames=self._static_argnames, **options)

    def __call__(self, *arguments: Any) -> Any:
        """Run on the device or mesh that holds the arguments, and return JAX arrays."""
        static_values, leaves, input_tree = self._flatten_arguments(arguments)
        placement, leaves = _colocate_leaves(leaves)
        leaf_types = _get_leaf_types(leaves)
        if isinstance(placement, Mesh):
            leaf_types += tuple([getattr(leaf, "sharding", None) for leaf in leaves])
        key = (self, static_values, input_tree, leaf_types, placement, jax.enable_x64.value, False)
        program = _programs.get(key) or _compile_once(_Signature(*key), leaves)
        return program.output_tree.unflatten(program.compiled(*leaves))

    def run_on_host(self, *arguments: Any) -> Any:
        """Run on the CPU with float64 enabled, and return read-only NumPy views of the results."""
        if not jax.enable_x64.value:
            with jax.enable_x64(True):
                return self.run_on_host(*arguments)
        static_values, leaves, input_tree = self._flatten_arguments(arguments)
        key = (
            self,
            static_values,
            input_tree,
            _get_leaf_types(leaves),
            get_host_device(),
            True,
            True,
        )
        program = _programs.get(key) or _compile_once(_Signature(*key), leaves)
        return program.output_tree.unflatten(map(np.asarray, program.compiled(*leaves)))

    def _flatten_arguments(self, arguments: Sequence) -> tuple[tuple, list, PyTreeDef]:
        """Return the static values, and the leaves and tree of `arguments` with None for them."""
        dynamic_arguments = list(arguments)
        static_values = []
        for index in self._static_indices:
            if index < len(arguments):
                static_values.append(arguments[index])
                dynamic_arguments[index] = None
        leaves, input_tree = default_registry.flatten(dynamic_arguments)
        return tuple(static_values), leaves, input_tree

    def _compile_program(self, signature: _Signature, leaves: list) -> _Program:
        output_trees = []

        def run_on_leaves(*input_leaves: Any) -> list:
            arguments = signature.input_tree.unflatten(input_leaves)
            for index, value in zip(self._static_indices, signature.static_values, strict=False):
                arguments[index] = value
            output_leaves, output_tree = jax.tree.flatten(self.function(*arguments))
            output_trees.append(output_tree)
            return output_leaves

        run_on_leaves.__name__ = getattr(self.function, "__name__", "kernel")
        placement = signature.placement
        device = placement.devices.flat[0] if isinstance(placement, Mesh) else placement
        options = dict(CPU_OPTIONS) if is_cpu(device) else {}
        if signature.is_single_threaded:
            options |= HOST_OPTIONS
        with top_level_context(), solver_tracing_context(), jax.numpy_dtype_promotion("standard"):
            if isinstance(placement, Mesh):
                replicated = NamedSharding(placement, PartitionSpec())
                shardings = tuple(getattr(leaf, "sharding", replicated) for leaf in leaves)
                jitted = jax.jit(run_on_leaves, in_shardings=shardings, out_shardings=replicated)
                compiled = jitted.lower(*leaves).compile(options)
            else:
                with jax.default_device(device):
                    lowered = jax.jit(run_on_leaves).lower(*leaves)
                    compiled = compile_with_cache(lowered, options, device)
        return _Program(compiled, output_trees[-1])


def _compile_once(signature: _Signature, leaves: list) -> _Program:
    """Compile a program, or wait for the thread that is compiling it."""
    with _compilation_locks.setdefault(signature, threading.Lock()):
        if (program := _programs.get(signature)) is None:
            release_programs_near_map_limit()
            program = _programs[signature] = signature.kernel._compile_program(signature, leaves)
        _compilation_locks.pop(signature, None)
    return program


def kernel(*static_argnames: str) -> Callable[[Callable], Kernel]:
    """Return a decorator that makes a `Kernel`, compiled for each value of `static_argnames`."""
    return lambda function: Kernel(function, *static_argnames)
