"""Time a whole script that cross-validates once, from process start to exit.

jaxreg runs twice: with an empty program cache, and with a cache that holds only what the runs on
the other data sets stored. glmnet and scikit-learn run with the faster of all cores and one.
"""

import argparse
import hashlib
import math
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cases import CASES, DENSE_CASES, MissingDataError
from harness import (
    compile_bytecode,
    format_markdown_row,
    format_markdown_table,
    make_environment,
    make_glmnet_command,
    make_python_command,
    summarize_ratios,
    write_job,
)

JAXREG_COMMAND = make_python_command("jaxreg")
# Below this time, starting worker processes can cost a peer more than it saves.
SHORT_SCRIPT_SECONDS = 5.0


@dataclass
class Job:
    """One case on disk, and its times in seconds."""

    name: str
    directory: Path
    shape: tuple[int, int]
    data_digest: bytes  # equal for cases that share X
    empty_cache_seconds: float = math.inf
    filled_cache_seconds: float = math.inf
    peer_seconds: dict[str, float] = field(default_factory=dict)  # infinite after a timeout

    @property
    def cache_directory(self) -> Path:
        return self.directory / "empty-cache"

    @property
    def fastest_peer_seconds(self) -> float:
        return min(self.peer_seconds.values(), default=math.inf)


def create_job(name: str, directory: Path) -> Job:
    directory.mkdir()
    X = write_job(CASES[name], directory, single_call=True)["X"]
    with (directory / "X").open("rb") as stream:
        digest = hashlib.sha256(stream.read(2**20)).digest()
    return Job(name, directory, X.shape, digest)


def time_process(
    command: list[str],
    job: Job,
    cores: int = 0,
    cache_directory: Path | str = "off",
    timeout: float | None = None,
) -> float:
    """Return the seconds from the start of a process to its exit, or infinity after `timeout`."""
    command = [*command, str(cores), str(job.directory)]
    environment = make_environment(cache_directory) | {"JOBLIB_TEMP_FOLDER": str(job.directory)}
    start = time.perf_counter()
    process = subprocess.Popen(command, env=environment, process_group=0)

    def kill_process_group() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    # A wait with a timeout can poll, which would round the time up.
    timer = threading.Timer(timeout, kill_process_group)
    timer.start()
    try:
        exit_code = process.wait()
        seconds = time.perf_counter() - start
    finally:
        timer.cancel()
        kill_process_group()
    if timeout is not None and seconds >= timeout:
        return math.inf
    if exit_code:
        raise subprocess.CalledProcessError(exit_code, command)
    return seconds


def time_empty_cache(job: Job) -> None:
    shutil.rmtree(job.cache_directory, ignore_errors=True)
    seconds = time_process(JAXREG_COMMAND, job, cache_directory=job.cache_directory)
    job.empty_cache_seconds = min(job.empty_cache_seconds, seconds)


def time_filled_cache(job: Job, jobs: list[Job]) -> None:
    with tempfile.TemporaryDirectory(dir=job.directory) as cache_directory:
        for other in jobs:
            if other.data_digest != job.data_digest:
                for file in other.cache_directory.glob("*"):
                    shutil.copy(file, cache_directory)
        seconds = time_process(JAXREG_COMMAND, job, cache_directory=cache_directory)
    job.filled_cache_seconds = min(job.filled_cache_seconds, seconds)


def time_peers(job: Job, commands: dict[str, list[str]], limit: float) -> None:
    """Time each peer, and stop it as soon as it is slower than the fastest run of any."""
    case = CASES[job.name]
    unsupported = {"glmnet": case.leave_one_out, "scikit-learn": case.only_glmnet}
    for cores in dict.fromkeys([os.process_cpu_count(), 1]):
        if cores == 1 and job.peer_seconds and job.fastest_peer_seconds > SHORT_SCRIPT_SECONDS:
            break
        for peer, command in commands.items():
            if not unsupported[peer]:
                timeout = min(limit, job.fastest_peer_seconds)
                seconds = time_process(command, job, cores, timeout=timeout)
                job.peer_seconds[peer] = min(job.peer_seconds.get(peer, math.inf), seconds)


def make_row(job: Job, peers: list[str], limit: float) -> dict[str, str]:
    fastest = job.fastest_peer_seconds
    row = {"case": job.name, "n x p": "{:,} x {:,}".format(*job.shape)}
    row["jaxreg, empty cache s"] = f"{job.empty_cache_seconds:.2f}"
    row["jaxreg, filled cache s"] = f"{job.filled_cache_seconds:.2f}"
    for peer in peers:
        if (seconds := job.peer_seconds.get(peer)) is None:
            row[f"{peer} s"] = "-"
        elif math.isinf(seconds):
            row[f"{peer} s"] = f"> {min(fastest, limit):.2f}"
        else:
            row[f"{peer} s"] = f"{seconds:.2f}"
    row["speedup, empty"] = f"{fastest / job.empty_cache_seconds:.2f}x"
    row["speedup, filled"] = f"{fastest / job.filled_cache_seconds:.2f}x"
    return row


def run_benchmark(options: argparse.Namespace, directory: Path) -> None:
    commands = {"scikit-learn": make_python_command("scikit-learn")}
    if glmnet_command := make_glmnet_command(options.rscript):
        commands = {"glmnet": glmnet_command} | commands
    else:
        print(f"glmnet is skipped, as {options.rscript} cannot load glmnet, doMC and jsonlite.")
    # One untimed run of each library loads its files into the page cache.
    compile_bytecode()
    warm_up_job = create_job("small", directory / "warm-up")
    for command in (JAXREG_COMMAND, *commands.values()):
        time_process(command, warm_up_job, cores=1)
    jobs = []
    for name in dict.fromkeys(options.cases or DENSE_CASES):
        try:
            job = create_job(name, directory / name)
        except MissingDataError as error:
            print(f"{name}: skipped, as {error}")
            continue
        for _ in range(options.rounds):
            time_empty_cache(job)
        print(f"{name}: {job.empty_cache_seconds:.2f} s with an empty cache", flush=True)
        jobs.append(job)
    for job in jobs:
        for _ in range(options.rounds):
            time_filled_cache(job, jobs)
            time_peers(job, commands, options.limit)
        row = make_row(job, list(commands), options.limit)
        if job is jobs[0]:
            print(f"\n{format_markdown_table([row])}", flush=True)
        else:
            print(format_markdown_row(row.values()), flush=True)
    empty = {job.name: job.fastest_peer_seconds / job.empty_cache_seconds for job in jobs}
    filled = {job.name: job.fastest_peer_seconds / job.filled_cache_seconds for job in jobs}
    print(f"\n{summarize_ratios('Empty cache', empty)}")
    print(summarize_ratios("Cache filled by the other data sets", filled))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="the dense cases by default")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has glmnet")
    parser.add_argument("--limit", type=float, default=60, help="timeout of a peer, in seconds")
    parser.add_argument("--rounds", type=int, default=1, help="report the minimum of this many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(options, Path(directory))


if __name__ == "__main__":
    main()
