"""Show how jaxreg.cv's time and memory grow with ten times the rows, or the columns."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from cases import CASES, simulated
from harness import ProcessRunner, make_python_command, write_job

SHAPES = {
    "tall": [(50_000, 500), (500_000, 500)],
    "tall-logistic": [(20_000, 200), (200_000, 200)],
    "ridge-loo": [(10_000, 500), (100_000, 500)],
    "wide": [(200, 20_000), (200, 200_000)],
}
ROW = "{:<15}{:>18}{:>8}{:>9}{:>10}{:>9}{:>9}"


def main() -> None:
    print(ROW.format("case", "n x p", "X MB", "warm s", "first MB", "warm MB", "warm / X"))
    for name, shapes in SHAPES.items():
        for n, p in shapes:
            case = replace(
                CASES[name], load=partial(simulated, n, p, CASES[name].family == "binomial")
            )
            with tempfile.TemporaryDirectory() as folder:
                size = write_job(case, Path(folder))["X"].nbytes / 1e6
                entry = ProcessRunner(make_python_command("jaxreg")).run_job(Path(folder))
            first, warm = entry.megabytes
            cells = (
                f"{size:.0f}",
                f"{entry.warm_seconds:.2f}",
                f"{first:.0f}",
                f"{warm:.0f}",
                f"{warm / size:.1f}",
            )
            print(ROW.format(name, f"{n:,} x {p:,}", *cells), flush=True)


if __name__ == "__main__":
    main()
