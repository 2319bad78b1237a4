"""Measure streaming from a memory map, and the traffic between devices that share rows."""

import math
import re
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import jax
import numpy as np
from cases import simulated
from contestants import resident_megabytes, timed
from duels import first_and_warm, main, report

import jaxreg
from jaxreg.runtime import compilation

PIECE_ROWS = 50_000


def write_map(file, n, p, binary):
    """Write one piece of simulated rows over and over, each time with new noise in y."""
    piece, y = simulated(PIECE_ROWS, p, binary)
    with file.open("wb") as stream:
        for _ in range(n // PIECE_ROWS):
            piece.tofile(stream)
    y = np.tile(y, n // PIECE_ROWS)
    return np.memmap(file, float, "r", shape=(n, p)), y if binary else y + np.random.default_rng(
        1
    ).normal(size=n)


def with_peak(run):
    """Return the seconds of `run`, and the most private memory that the process held, in MB."""
    readings, done = [0.0], threading.Event()

    def watch():
        while not done.is_set():
            readings.append(resident_megabytes("RssAnon"))
            time.sleep(0.01)

    threading.Thread(target=watch).start()
    try:
        return timed(run)[0], max(readings)
    finally:
        done.set()


def larger_than_memory(n, p, _):
    with tempfile.TemporaryDirectory() as folder:
        X, y = write_map(Path(folder, "X"), n, p, False)
        seconds, peak = with_peak(partial(jaxreg.cv, X, y))
    print(f"cv on a map of {n:,} x {p}: {seconds:.1f} s, {peak:.0f} MB private")


def streaming(n, p, family, _):
    with tempfile.TemporaryDirectory() as folder:
        X, y = write_map(Path(folder, "X"), n, p, family == "binomial")
        held = first_and_warm(partial(jaxreg.cv, np.array(X), y, family=family), 2)
        mapped = first_and_warm(partial(jaxreg.cv, X, y, family=family), 2)
    report(f"cv in memory, {family}, {n:,} x {p}", held, streamed=mapped[1])


def traffic(family, _):
    """List the collectives of each program that runs on three devices."""
    jax.config.update("jax_num_cpu_devices", 3)
    X, y = simulated(60_000, 100, family == "binomial")
    jaxreg.cv(X, y, 20, family=family, devices=jax.devices("cpu"))
    print(f"{family}, 60,000 x 100 ({X.nbytes / 1e6:.0f} MB) on three devices")
    for signature, program in compilation._programs.items():
        if not isinstance(signature.placement, jax.sharding.Mesh):
            continue
        text = program.compiled.as_text()
        sizes = Counter()
        for shapes in re.findall(r"= (.*?) (?:all-[\w-]+|collective-permute)\(", text):
            parts = re.findall(r"(\d+)\[([\d,]*)\]", shapes)
            sizes[
                sum(
                    int(bits) // 8 * math.prod(map(int, re.findall(r"\d+", dims)))
                    for bits, dims in parts
                )
            ] += 1
        moved = ", ".join(f"{size / 1e3:,.1f} kB" for size in sorted(sizes)) or "nothing"
        print(f"  {signature.kernel.function.__name__:<32}{moved}")


DUELS = {
    "map": partial(larger_than_memory, 5_000_000, 200),
    "stream-gaussian": partial(streaming, 500_000, 200, "gaussian"),
    "stream-binomial": partial(streaming, 100_000, 200, "binomial"),
    **{f"traffic-{family}": partial(traffic, family) for family in ("gaussian", "binomial")},
}

if __name__ == "__main__":
    main(DUELS, __doc__)
