"""Time the first call of each entry point, in a new process with an empty program cache.

A first call includes the import of jaxreg, but not of JAX or, for an estimator, of scikit-learn.
On a small table, the targets are one `import jax` and 150 MB. On the wide table, the target is the
warm time plus two imports.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cases import simulate_classes, simulated
from harness import (
    HERE,
    compile_bytecode,
    format_markdown_row,
    format_markdown_table,
    make_environment,
    time_jax_import,
)

MAX_MEGABYTES = 150
SCRIPT = """
import json, sys
import jax, numpy as np
from contestants import measure, timed
{imports}
X = np.load(sys.argv[1] + "/X.npy")
y = np.load(sys.argv[1] + "/y.npy")

def call_entry_point():
    import jaxreg
    return jaxreg.{expression}

first_seconds, megabytes, _ = measure(call_entry_point)
print(json.dumps([first_seconds, timed(call)[0], megabytes]))
"""
SKLEARN_IMPORTS = "import sklearn.linear_model, sklearn.metrics, sklearn.model_selection"


@dataclass(frozen=True)
class Call:
    """An expression of X and y, and the table to evaluate it on."""

    expression: str
    shape: tuple[int, int] = (442, 10)
    class_count: int = 0  # 0 for a numeric y
    is_small: bool = True

    @property
    def is_estimator(self) -> bool:
        return self.expression[0].isupper()


CALLS = [
    Call("cv(X, y)"),
    Call("cv(X, y)", (1_000, 30)),
    Call("cv(X, y, family='binomial')", class_count=2),
    Call("cv(X, y, family='binomial')", (1_000, 30), class_count=2),
    Call("fit(X, y, 0.1)"),
    Call("fit(X, y, 0.01, family='binomial')", class_count=2),
    Call("ols(X, y)"),
    Call("logit(X, y)", class_count=2),
    Call("LinearRegression().fit(X, y)"),
    Call("Ridge().fit(X, y)"),
    Call("Lasso(0.1).fit(X, y)"),
    Call("ElasticNet(0.1).fit(X, y)"),
    Call("LogisticRegression().fit(X, y)", class_count=2),
    Call("RidgeCV().fit(X, y)"),
    Call("LassoCV().fit(X, y)"),
    Call("ElasticNetCV().fit(X, y)"),
    Call("LogisticRegressionCV().fit(X, y)", class_count=2),
    Call("cv(X, y, family='multinomial')", (63, 2_308), class_count=4, is_small=False),
]


def measure_call(call: Call) -> list[float]:
    """Return the seconds of the first and the second call, and the MB that the first adds."""
    if call.class_count > 2:
        X, y = simulate_classes(*call.shape, call.class_count)
    else:
        X, y = simulated(*call.shape, binary=call.class_count == 2)
    imports = SKLEARN_IMPORTS if call.is_estimator else ""
    source = SCRIPT.format(imports=imports, expression=call.expression)
    with tempfile.TemporaryDirectory() as directory:
        np.save(Path(directory, "X.npy"), X)
        np.save(Path(directory, "y.npy"), y)
        environment = make_environment(Path(directory, "cache"))
        command = [sys.executable, "-c", source, directory]
        return json.loads(subprocess.check_output(command, env=environment, cwd=HERE))


def make_row(call: Call, import_seconds: float, round_count: int) -> dict[str, str]:
    runs = [measure_call(call) for _ in range(round_count)]
    first_seconds, warm_seconds, megabytes = np.min(runs, axis=0)
    if call.is_small:
        meets_target = first_seconds <= import_seconds and not megabytes >= MAX_MEGABYTES
    else:
        meets_target = first_seconds <= warm_seconds + 2 * import_seconds
    return {
        "call": f"`{call.expression}`",
        "n x p": "{:,} x {:,}".format(*call.shape),
        "first s": f"{first_seconds:.3f}",
        "first / import jax": f"{first_seconds / import_seconds:.2f}",
        "warm s": f"{warm_seconds:.3f}",
        "added MB": f"{megabytes:.0f}",
        "meets target": "yes" if meets_target else "NO",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="substrings of the calls; all by default")
    parser.add_argument("--rounds", type=int, default=1, help="report the minimum of this many")
    options = parser.parse_args()
    patterns = options.patterns or [""]
    calls = [call for call in CALLS if any(pattern in call.expression for pattern in patterns)]
    if not calls:
        parser.error(f"no call contains any of {patterns}")
    compile_bytecode()
    import_seconds = time_jax_import()
    print(f"`import jax` takes {import_seconds:.2f} s.\n")
    for call in calls:
        row = make_row(call, import_seconds, options.rounds)
        is_first = call is calls[0]
        print(format_markdown_table([row]) if is_first else format_markdown_row(row.values()))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
