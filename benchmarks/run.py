"""Time jaxreg.cv and its peers on the same data, lambdas and folds."""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np
from cases import CASES, DENSE_CASES, Case, MissingDataError
from contestants import Timeout, flat_fits
from harness import (
    ForkRunner,
    Measurement,
    ProcessRunner,
    compile_bytecode,
    compute_objectives,
    does_command_succeed,
    format_markdown_table,
    make_glmnet_command,
    make_python_command,
    reshape_fits,
    summarize_ratios,
    time_jax_import,
    write_job,
)

import jaxreg

PEERS = ("glmnet", "scikit-learn", "adelie", "glum", "skglm")
ROW = "  {:<15}{:>9}{:>9}{:>9}{:>10}{:>9}{:>11}"
# A peer is stopped when its calls take this multiple of the fastest peer's, which allows for noise.
TIMEOUT_FACTOR = 1.25
# Extra time for a first call, and for one that starts joblib's worker processes.
STARTUP_SECONDS = 0.3
WORKER_STARTUP_SECONDS = 3.0
# Below this time, the overhead of parallelism can make one core the faster setting.
SHORT_CALL_SECONDS = 1.0

type Runner = ProcessRunner | ForkRunner


@dataclass
class CaseResult:
    """The results of one case, by library."""

    measurements: dict[str, Measurement] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)  # why there is no measurement
    objective_errors: dict[str, float] = field(default_factory=dict)

    def get_fastest_peer(self) -> str | None:
        peers = [name for name in PEERS if name in self.measurements]
        return min(peers, key=lambda name: self.measurements[name].warm_seconds, default=None)

    def get_peer_seconds(self) -> float:
        peer = self.get_fastest_peer()
        return self.measurements[peer].warm_seconds if peer else np.inf

    def compute_speedup(self, library: str = "jaxreg") -> float:
        if library not in self.measurements:
            return np.nan
        return self.get_peer_seconds() / self.measurements[library].warm_seconds

    def format_warm_seconds(self, library: str) -> str:
        if library in self.measurements:
            return f"{self.measurements[library].warm_seconds:.3f}"
        return self.remarks.get(library, "")


def start_peer(name: str, options: argparse.Namespace, stack: ExitStack) -> Runner | None:
    """Return the runner of a peer, or None if it is not installed."""
    if name == "glmnet":
        command = make_glmnet_command(options.rscript)
        return command and ProcessRunner(command)
    if name == "scikit-learn":
        return ProcessRunner(make_python_command(name))
    probe = f"import importlib.util; assert importlib.util.find_spec({name!r})"
    if not does_command_succeed(options.peer_python, "-c", probe):
        return None
    return stack.enter_context(closing(ForkRunner(make_python_command(name, options.peer_python))))


def measure_peer(
    name: str, runner: Runner, case: Case, directory: Path, max_seconds: float
) -> Measurement | None:
    """Run a peer on all cores and, where that could be faster, on one. Return the faster run."""
    starts_workers = name == "glum" or (name == "scikit-learn" and case.family == "binomial")
    timeout = Timeout(max_seconds, WORKER_STARTUP_SECONDS if starts_workers else STARTUP_SECONDS)
    parallel = runner.run_job(directory, os.process_cpu_count(), timeout)
    if parallel:
        max_seconds = min(max_seconds, TIMEOUT_FACTOR * parallel.warm_seconds)
    # The Python peers' workers can compete with BLAS's threads, however long the call is.
    if max_seconds > SHORT_CALL_SECONDS and (parallel is None or name == "glmnet"):
        return parallel
    serial = runner.run_job(directory, 1, Timeout(max_seconds, STARTUP_SECONDS))
    return min(filter(None, [parallel, serial]), key=lambda run: run.warm_seconds, default=None)


def compute_objective_errors(
    case: Case, X: np.ndarray, y: np.ndarray, measurements: dict[str, Measurement]
) -> dict[str, float]:
    """Return each library's largest excess over a tight solution, per unit of null objective."""
    if case.relax:  # a relaxed fit minimizes no objective
        return dict.fromkeys(measurements, np.nan)
    options = {"family": case.family, "lower": 0 if case.nonnegative else None}
    options |= {"standardize": False, "progress": False, "tol": 1e-12}
    minima = {}
    errors = {}
    for library, measurement in measurements.items():
        l1_ratio = measurement.l1_ratio
        fits = reshape_fits(measurement.fits, case.family, X, y)
        lambdas = fits[:, 0, 0]
        key = (l1_ratio, lambdas.round(12).tobytes())
        if key not in minima:
            path = jaxreg.path(X, y, lambdas, l1_ratio=l1_ratio, **options)
            flat = flat_fits(path.lambdas, path.intercept, path.coef)
            tight_fits = reshape_fits(flat, case.family, X, y)
            minima[key] = compute_objectives(case.family, X, y, l1_ratio, tight_fits)
        objectives = compute_objectives(case.family, X, y, l1_ratio, fits)
        errors[library] = (objectives - minima[key]).max()
    return errors


def get_jaxreg_runners(case: Case, options: argparse.Namespace) -> dict[str, ProcessRunner]:
    runners = {"jaxreg": ProcessRunner(make_python_command("jaxreg"))}
    if options.vmap and not case.leave_one_out and not case.only_glmnet:
        command = make_python_command("jaxreg, vmap")
        runners["jaxreg, vmap"] = ProcessRunner(command)
        if options.baseline:
            runners["baseline, vmap"] = ProcessRunner(command, options.baseline)
    elif options.baseline and not options.vmap:
        runners["baseline"] = ProcessRunner(make_python_command("jaxreg"), options.baseline)
    return runners


def run_case(
    name: str, peers: dict[str, Runner | None], options: argparse.Namespace, directory: Path
) -> CaseResult:
    """Run every library on one case, and print its table."""
    case = CASES[name]
    arrays = write_job(case, directory, options.tight)
    X = arrays["X"]
    result = CaseResult()
    for library, runner in (get_jaxreg_runners(case, options) | peers).items():
        if library in PEERS and case.only_glmnet and library != "glmnet":
            continue
        if library in PEERS and case.leave_one_out and library != "scikit-learn":
            result.remarks[library] = "no leave-one-out"
            continue
        if runner is None:
            result.remarks[library] = "absent"
            continue
        max_seconds = min(options.limit, TIMEOUT_FACTOR * result.get_peer_seconds())
        try:
            if library in PEERS:
                measurement = measure_peer(library, runner, case, directory, max_seconds)
            else:
                measurement = runner.run_job(directory)
        except subprocess.CalledProcessError:
            result.remarks[library] = "failed"
            continue
        if measurement:
            result.measurements[library] = measurement
        else:
            result.remarks[library] = f"> {max_seconds:.2g}"
    result.objective_errors = compute_objective_errors(case, X, arrays["y"], result.measurements)
    print(f"\n{name}: {X.shape[0]:,} x {X.shape[1]:,}, {X.size * 8 / 1e6:.1f} MB")
    print_case(result)
    return result


def format_number(value: float | None, specification: str, unit: str = "") -> str:
    return f"{value:{specification}}{unit}" if value is not None and np.isfinite(value) else "-"


def print_case(result: CaseResult) -> None:
    print(ROW.format("", "first s", "warm s", "speed", "first MB", "warm MB", "objective"))
    for library, measurement in result.measurements.items():
        cells = [
            f"{measurement.first_seconds:.3f}",
            f"{measurement.warm_seconds:.3f}",
            format_number(result.compute_speedup(library), ".2f", "x"),
            format_number(measurement.megabytes[0], ".0f"),
            format_number(measurement.megabytes[-1], ".0f"),
            format_number(result.objective_errors[library], ".0e"),
        ]
        print(ROW.format(library, *cells))
    for library, remark in result.remarks.items():
        print(f"  {library:<15}{remark:>18}")
    sys.stdout.flush()


def make_summary_row(
    name: str, result: CaseResult, peers: list[str], import_seconds: float
) -> dict[str, str]:
    if (ours := result.measurements.get("jaxreg")) is None:
        return {"case": name, "first s": "failed"}
    starts_in_time = ours.first_seconds <= ours.warm_seconds + 2 * import_seconds
    row = {"case": name, "first s": f"{ours.first_seconds:.2f}"}
    row["first <= warm + 2 imports"] = "yes" if starts_in_time else "NO"
    row["warm s"] = f"{ours.warm_seconds:.3f}"
    if baseline := result.measurements.get("baseline"):
        row["baseline first s"] = f"{baseline.first_seconds:.2f}"
        row["baseline warm s"] = f"{baseline.warm_seconds:.3f}"
    row |= {peer: result.format_warm_seconds(peer) for peer in peers}
    peer_error = result.objective_errors.get(result.get_fastest_peer())
    return row | {
        "speedup": format_number(result.compute_speedup(), ".2f", "x"),
        "first MB": format_number(ours.megabytes[0], ".0f"),
        "warm MB": format_number(ours.megabytes[-1], ".0f"),
        "objective error": format_number(result.objective_errors["jaxreg"], ".0e"),
        "fastest peer's error": format_number(peer_error, ".0e"),
    }


def make_vmap_row(name: str, result: CaseResult) -> dict[str, str]:
    row = {"case": name}
    for label in ("jaxreg", "baseline"):
        library = f"{label}, vmap"
        if measurement := result.measurements.get(library):
            compile_seconds = measurement.first_seconds - measurement.warm_seconds
            row[f"{label} vmap compile s"] = f"{compile_seconds:.2f}"
        if warm_seconds := result.format_warm_seconds(library):
            row[f"{label} vmap warm s"] = warm_seconds
    return row


def format_summary(results: dict[str, CaseResult], peers: list[str], import_seconds: float) -> str:
    rows = [make_summary_row(*item, peers, import_seconds) for item in results.items()]
    sections = [f"`import jax` takes {import_seconds:.2f} s.", format_markdown_table(rows)]
    for title, is_dense in (("Warm, dense cases", True), ("Warm, other cases", False)):
        names = [name for name in results if (name in DENSE_CASES) == is_dense]
        if names:
            speedups = {name: results[name].compute_speedup() for name in names}
            sections.append(summarize_ratios(title, speedups))
    vmap_rows = [row for item in results.items() if len(row := make_vmap_row(*item)) > 1]
    if vmap_rows:
        sections.append(format_markdown_table(vmap_rows))
    return "\n\n".join(sections)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="all by default")
    parser.add_argument("--dense", action="store_true", help="the cases that every peer runs")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has glmnet")
    parser.add_argument("--peer-python", default=sys.executable, help="has adelie, glum and skglm")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="all by default")
    parser.add_argument("--limit", type=float, default=60, help="timeout of a peer's call, seconds")
    parser.add_argument("--vmap", action="store_true", help="also time jit(vmap(solve_path))")
    parser.add_argument(
        "--baseline",
        type=lambda path: Path(path).resolve(),
        help="another checkout of jaxreg: time its cv or, with --vmap, its solve_path",
    )
    parser.add_argument("--tight", action="store_true", help="tighten glmnet and adelie to 1e-9")
    parser.add_argument("--output", type=Path, help="rewrite the summary here after every case")
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "jaxreg").is_dir():
        parser.error(f"--baseline {options.baseline} has no directory named jaxreg")
    return options


def main() -> None:
    options = parse_options()
    # The timed process shares a GPU with this one.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    compile_bytecode()
    if options.baseline:
        compile_bytecode(options.baseline)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}", flush=True)
    import_seconds = time_jax_import()
    results = {}
    summary = ""
    with ExitStack() as stack:
        peers = {name: start_peer(name, options, stack) for name in options.peers}
        for name in options.cases or (DENSE_CASES if options.dense else CASES):
            with tempfile.TemporaryDirectory() as directory:
                try:
                    results[name] = run_case(name, peers, options, Path(directory))
                except MissingDataError as error:
                    print(f"\n{name}: skipped, as {error}")
                    continue
            summary = format_summary(results, list(peers), import_seconds)
            if options.output:
                options.output.write_text(f"{summary}\n")
    print(f"\n{summary}")


if __name__ == "__main__":
    main()
