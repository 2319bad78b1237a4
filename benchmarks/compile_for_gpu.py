"""Run XLA's GPU compiler on the solver's programs for an H100, on a machine without a GPU.

It needs the `cuda` extra. Nothing is executed and autotuning is off, so the results are compile
times, fusion counts and planned memory, and say nothing of run time.
"""

import argparse
import os
import time

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}

import jax
from cases import CASES
from harness import format_markdown_table
from jax.experimental import topologies

import jaxreg
from jaxreg.runtime.compilation import Kernel
from jaxreg.solvers.config import SolverConfig, use_solver_config

# The fields of XLA's `GpuDeviceInfoProto`, for the 80 GB SXM card.
H100_PROPERTIES = {
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "clock_rate_ghz": 1.98,
    "core_count": 132,
    "cuda_compute_capability": "{ major: 9 }",
    "device_memory_size": 84_929_347_584,
    "fpus_per_core": 128,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "threads_per_warp": 32,
}


def create_h100_sharding() -> jax.sharding.Sharding:
    """Return the sharding of a device that XLA can compile for, but not run on."""
    properties = " ".join(f"{name}: {value}" for name, value in H100_PROPERTIES.items())
    target = (
        'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 7 } "
        f"gpu_device_info {{ {properties} }}"
    )
    jax.devices()  # registers the CUDA plugin
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    return jax.sharding.make_single_device_sharding(topology.devices[0])


def record_programs(name: str) -> list[tuple[Kernel, tuple, tuple]]:
    """Run a case with an accelerator's plans, and return each program's kernel and arguments."""
    case, programs = CASES[name], []
    arrays = case.arrays()
    compile_kernel = Kernel._compile_program

    def record_and_compile(kernel, signature, leaves):
        programs.append((kernel, signature, jax.tree.map(jax.typeof, leaves)))
        return compile_kernel(kernel, signature, leaves)

    Kernel._compile_program = record_and_compile
    try:
        with use_solver_config(SolverConfig(force_device_executor=True, min_accelerator_entries=0)):
            data = (arrays[key] for key in ("X", "y", "lambdas", "folds"))
            jaxreg.cv(*data, family=case.family, l1_ratio=case.l1_ratios, progress=False)
    finally:
        Kernel._compile_program = compile_kernel
    return programs


def compile_program(kernel: Kernel, signature, types: list, sharding) -> dict[str, str]:
    shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding) for leaf in types]
    arguments = signature.input_tree.unflatten(shapes)
    for index, value in zip(kernel._static_indices, signature.static_values, strict=False):
        arguments[index] = value
    start = time.perf_counter()
    with jax.enable_x64(True):
        compiled = kernel.build_jitted().lower(*arguments).compile({"xla_gpu_autotune_level": 0})
    return {
        "program": kernel.__name__,
        "compile s": f"{time.perf_counter() - start:.1f}",
        "fusions": str(compiled.as_text().count(" fusion(")),
        "temporary MB": f"{compiled.memory_analysis().temp_size_in_bytes / 1e6:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    names = parser.parse_args().cases
    sharding = create_h100_sharding()
    rows = [
        {"case": name} | compile_program(*program, sharding)
        for name in names
        for program in record_programs(name)
    ]
    print(format_markdown_table(rows))


if __name__ == "__main__":
    main()
