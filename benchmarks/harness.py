"""Write a job, run one library on it in another process, and read the result."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from contestants import NO_TIMEOUT, Timeout, losses, wait_for_job
from scipy import sparse
from scipy.special import entr, kl_div, logit, logsumexp
lazy from cases import Case

import jaxreg

HERE = Path(__file__).resolve().parent
REPEAT_SECONDS = 0.7  # warm calls are repeated until they have taken this long


@dataclass
class Measurement:
    """One library's result on one job."""

    seconds: list[float]  # the first call, then the warm ones
    megabytes: list[float]  # peak memory added by the first call, then by the second
    l1_ratio: float
    fits: np.ndarray  # on all rows, as `reshape_fits` reads them

    @property
    def first_seconds(self) -> float:
        return self.seconds[0]

    @property
    def warm_seconds(self) -> float:
        return min(self.seconds)


def make_python_command(library: str, python: str = sys.executable) -> list[str]:
    return [python, str(HERE / "contestants.py"), library]


def make_glmnet_command(rscript: str) -> list[str] | None:
    """Return the command that runs glmnet, or None if it is not installed."""
    if not does_command_succeed(rscript, "-e", "library(glmnet); library(doMC); library(jsonlite)"):
        return None
    return [rscript, str(HERE / "glmnet.R")]


def does_command_succeed(*command: str) -> bool:
    if shutil.which(command[0]) is None:
        return False
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def write_job(
    case: Case, directory: Path, tight: bool = False, single_call: bool = False
) -> dict[str, np.ndarray]:
    """Write the arrays and the settings of `case` to `directory`, and return the arrays."""
    arrays = case.arrays()
    files = dict(arrays)
    X = arrays["X"]
    if is_sparse := sparse.issparse(X):
        files |= {"X": X.data, "rows": X.indices * 1.0, "starts": X.indptr * 1.0}
    for name, values in files.items():
        values.tofile(directory / name)
    job = {name: value for name, value in vars(case).items() if name != "load"}
    job |= {"sparse": is_sparse, "p": X.shape[1], "tight": tight}
    job |= {"single_call": single_call, "repeat_seconds": REPEAT_SECONDS}
    (directory / "job.json").write_text(json.dumps(job))
    return arrays


def make_environment(cache_directory: Path | str = "off") -> dict[str, str]:
    """Return an environment with BLAS at full speed, and only jaxreg's `cache_directory`."""
    # The first two pin OpenBLAS to an older kernel. An installed package has its bytecode.
    removed = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in removed}
    return environment | {
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "JAXREG_CACHE": str(cache_directory),
    }


def compile_bytecode(checkout: Path | None = None) -> None:
    """Compile jaxreg's sources, as installing it would, so that no timed process has to."""
    package = checkout / "jaxreg" if checkout else Path(jaxreg.__file__).parent
    compileall.compile_dir(package, quiet=2)


def time_jax_import() -> float:
    """Return the seconds of `import jax` in a new process: the minimum of three."""
    source = "import time; t = time.perf_counter(); import jax; print(time.perf_counter() - t)"
    command = [sys.executable, "-c", source]
    return min(float(subprocess.check_output(command, env=make_environment())) for _ in range(3))


def read_measurement(directory: Path) -> Measurement:
    result = json.loads((directory / "result.json").read_text())
    return Measurement(**result, fits=np.fromfile(directory / "fits"))


@dataclass
class ProcessRunner:
    """Runs each job in a new process, with an empty program cache."""

    command: list[str]
    checkout: Path | None = None  # of another version of jaxreg

    def run_job(
        self, directory: Path, cores: int = 0, timeout: Timeout = NO_TIMEOUT
    ) -> Measurement | None:
        """Return the measurement, or None after a timeout."""
        (directory / "progress").write_text("")
        environment = make_environment(tempfile.mkdtemp(dir=directory))
        environment["JOBLIB_TEMP_FOLDER"] = str(directory)
        if self.checkout:
            environment["PYTHONPATH"] = str(self.checkout)
        command = [*self.command, str(cores), str(directory)]
        pid = os.posix_spawnp(command[0], command, environment, setpgroup=0)
        return _read_outcome(wait_for_job(pid, directory, timeout), command, directory)


class ForkRunner:
    """Runs each job in a fork of one process, which imports and compiles a peer only once."""

    def __init__(self, command: list[str]) -> None:
        self.command = [*command, "serve"]
        self._server = subprocess.Popen(
            self.command,
            env=make_environment() | {"PYTHONWARNINGS": "ignore"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._server.stdout.readline()  # its imports must not overlap with a measurement

    def run_job(
        self, directory: Path, cores: int = 0, timeout: Timeout = NO_TIMEOUT
    ) -> Measurement | None:
        """Return the measurement, or None after a timeout."""
        (directory / "progress").write_text("")
        request = {"directory": str(directory), "cores": cores, "timeout": asdict(timeout)}
        print(json.dumps(request), file=self._server.stdin, flush=True)
        exit_code = json.loads(self._server.stdout.readline())
        measurement = _read_outcome(exit_code, self.command, directory)
        if measurement:  # a fork's first call also counts the shared pages that it touches
            measurement.megabytes[0] = np.nan
        return measurement

    def close(self) -> None:
        self._server.communicate()


def _read_outcome(exit_code: int | None, command: list, directory: Path) -> Measurement | None:
    if exit_code:
        raise subprocess.CalledProcessError(exit_code, command)
    return None if exit_code is None else read_measurement(directory)


def format_markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def format_markdown_table(rows: Sequence[dict[str, str]]) -> str:
    """Format rows that map column names to cells."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    return "\n".join(map(format_markdown_row, lines))


def summarize_ratios(title: str, ratios: dict[str, float]) -> str:
    """Describe the geometric mean and the minimum of the cases' speed ratios."""
    ratios = {name: ratio for name, ratio in ratios.items() if np.isfinite(ratio)}
    if not ratios:
        return f"{title}: no case was compared."
    mean = np.exp(np.log(list(ratios.values())).mean())
    worst = min(ratios, key=ratios.get)
    slower_count = sum(ratio < 1 for ratio in ratios.values())
    return (
        f"{title}: geometric mean {mean:.2f}x over {len(ratios)} cases; "
        f"worst {worst}, {ratios[worst]:.2f}x; {slower_count} below 1x."
    )


def reshape_fits(flat: np.ndarray, family: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Reshape fits to (fits, classes or 1, 2 + p): lambda, intercept, coefficients."""
    return flat.reshape(-1, len(np.unique(y)) if family == "multinomial" else 1, 2 + X.shape[1])


def compute_objectives(family, X, y, l1_ratio, fits):
    """Return the objective of each fit, relative to the intercept-only objective."""

    def compute_loss(eta):
        if family == "multinomial":
            return (logsumexp(eta, axis=0) - eta[y.astype(int), np.arange(len(y))]).mean()
        if family == "poisson":
            return kl_div(y, np.exp(eta)).mean()
        return losses(family, y, eta).mean()

    coef, mean = fits[..., 2:], y.mean()
    penalty = np.sum(l1_ratio * np.abs(coef) + (1 - l1_ratio) / 2 * coef**2, axis=(1, 2))
    values = np.array([compute_loss(fit[:, 2:] @ X.T + fit[:, 1:2]) for fit in fits])
    if family == "multinomial":
        null = entr(np.bincount(y.astype(int)) / len(y)).sum()
    else:
        null = compute_loss({"gaussian": float, "binomial": logit, "poisson": np.log}[family](mean))
    return (values + fits[:, 0, 0] * penalty) / null
