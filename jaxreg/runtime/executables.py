"""Compile a lowered single-device program through the on-disk cache.

JAX's own serialization uses pickle. Here only XLA's executable is stored, and the metadata that
a call needs (kept arguments, hoisted constants, types) comes from the current lowering, which
also registers the program's FFI handlers. That takes private JAX interfaces. If they change,
every program is compiled as if there were no cache.
"""

from contextlib import suppress
from typing import Any
lazy import logging

import jax
import numpy as np
from jax.stages import Compiled, Lowered
lazy from jax._src.interpreters import pxla
lazy from jax.extend.backend import get_compile_options

from jaxreg.runtime import cache


def compile_with_cache(lowered: Lowered, options: dict[str, Any], device: jax.Device) -> Compiled:
    """Return the program for `lowered` from the cache, or compile and store it."""
    directory = cache.get_cache_directory()
    if directory is None or not _is_cacheable(lowered):
        return lowered.compile(options)
    key = cache.compute_key(lowered.as_text(), options, device)
    file = directory / f"{key}{cache.ENTRY_SUFFIX}"
    if (content := cache.read_entry(file)) is not None:
        try:
            executable = device.client.deserialize_executable(content, [device])
            return _wrap_executable(executable, lowered, device)
        except Exception:
            logging.getLogger(__name__).debug("Cannot load %s.", file, exc_info=True)
            cache.delete_entry(file)
    if _is_jax_cache_enabled():
        try:
            program = _compile_without_jax_cache(lowered, options, device)
        except Exception:
            logging.getLogger(__name__).debug("Cannot bypass JAX's cache.", exc_info=True)
            return lowered.compile(options)
    else:
        program = lowered.compile(options)
    with suppress(jax.errors.JaxRuntimeError):  # not every executable can be serialized
        cache.write_entry(file, device.client.serialize_executable(program.runtime_executable()))
    return program


def _is_cacheable(lowered: Any) -> bool:
    """Return False for a program with callbacks or other effects, which refer to this process."""
    try:
        metadata = lowered._lowering.compile_args
        names = ("host_callbacks", "ordered_effects", "unordered_effects", "keepalive", "mut")
        return not any(metadata[name] for name in names)
    except AttributeError, KeyError:
        return False


def _is_jax_cache_enabled() -> bool:
    settings = jax.config.values
    return bool(settings["jax_compilation_cache_dir"] and settings["jax_enable_compilation_cache"])


def _compile_without_jax_cache(lowered: Any, options: dict, device: jax.Device) -> Compiled:
    # An executable that came from JAX's cache would be serialized without its machine code.
    compile_options = get_compile_options(
        num_replicas=1,
        num_partitions=1,
        device_assignment=np.array([[device]]),
        env_options_overrides=dict(options),
        backend=device.client,
    )
    devices = lowered._lowering._device_list
    executable = device.client.compile_and_load(lowered.compiler_ir(), devices, compile_options)
    return _wrap_executable(executable, lowered, device)


def _wrap_executable(executable: Any, lowered: Any, device: jax.Device) -> Compiled:
    """Return what `lowered.compile()` would, so that both share JAX's C++ dispatch path."""
    metadata = lowered._lowering.compile_args
    input_types = metadata["global_in_avals"]
    output_types = metadata["global_out_avals"]
    sharding = jax.sharding.make_single_device_sharding(device)
    input_shardings = [sharding] * len(input_types)
    input_layouts, output_layouts = pxla._get_layouts_from_executable(
        executable, metadata["in_layouts"], metadata["out_layouts"], 0, input_types, output_types
    )
    unloaded = pxla.UnloadedMeshExecutable(
        xla_executable=executable,
        device_list=lowered._lowering._device_list,
        backend=device.client,
        input_avals=input_types,
        input_shardings=input_shardings,
        output_avals=output_types,
        output_shardings=[sharding] * len(output_types),
        committed=metadata["committed"],
        name=lowered._lowering._name,
        unordered_effects=[],
        ordered_effects=[],
        keepalive=[],
        host_callbacks=[],
        kept_var_idx=metadata["kept_var_idx"],
        mut=None,
        xla_in_layouts=input_layouts,
        dispatch_in_layouts=pxla.get_dispatch_layouts(input_layouts, input_shardings, input_types),
        xla_out_layouts=output_layouts,
        all_args_info=metadata["all_args_info"],
        pgle_profiler=None,
    )
    constants = lowered._lowering.const_args
    return Compiled(unloaded.load(), constants, lowered.args_info, lowered.out_tree)
