"""Time gradients, many targets and stability selection. All times are seconds."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from cases import CASES, simulated
from contestants import timed
from duels import first_and_warm, main, report
from harness import HERE
from sklearn.linear_model import RidgeCV

import jaxreg


def gradient(name, whole_path, _):
    """Time a value alone, and with its gradient: in lambda, and in every argument."""
    jax.config.update("jax_enable_x64", True)
    case = CASES[name]
    data = case.arrays()
    (n, p), lambdas = data["X"].shape, data["lambdas"] if whole_path else data["lambdas"][60]
    rest = {"X": data["X"], "y": data["y"], "weights": np.ones(n), "offset": np.zeros(n)}
    lambdas, rest = jax.device_put((lambdas, rest | {"penalty_factor": np.ones(p)}))

    def value(lambdas, rest):
        solve = jaxreg.solve_path if whole_path else jaxreg.solve
        others = {name: part for name, part in rest.items() if name not in ("X", "y")}
        options = {"family": case.family, "l1_ratio": case.l1_ratios[0]}
        return (solve(rest["X"], rest["y"], lambdas, **options, **others).coef ** 2).sum()

    def seconds(function):
        compiled = jax.jit(function)
        return first_and_warm(lambda: jax.block_until_ready(compiled(lambdas, rest)))

    alone, in_lam, in_all = map(
        seconds, (value, *(jax.value_and_grad(value, k) for k in (0, (0, 1))))
    )
    report(
        f"{'solve_path' if whole_path else 'solve'}, {name}", alone, lam=in_lam[1], all=in_all[1]
    )


def targets(n_lambdas, folds, _):
    """Time ridge on 1,000 targets. scikit-learn's only way to a lambda each is leave-one-out."""
    (X, _), rng = simulated(5000, 500), np.random.default_rng(1)
    Y = X @ rng.normal(scale=0.05, size=(500, 1000)) + rng.normal(size=(5000, 1000))
    lambdas = np.geomspace(1e3, 1e-3, n_lambdas)
    ours = first_and_warm(lambda: jaxreg.cv(X, Y, lambdas, folds, l1_ratio=0, standardize=False))
    peer = RidgeCV(lambdas * len(X), alpha_per_target=True)
    peers = {"scikit-learn": first_and_warm(lambda: peer.fit(X, Y))[1]}
    if folds != "loo" and importlib.util.find_spec("himalaya"):
        from himalaya import ridge

        peer = ridge.RidgeCV(lambdas * len(X), fit_intercept=True, cv=folds)
        peers["himalaya"] = timed(lambda: peer.fit(X, Y))[0]
    report(f"1,000 targets, {n_lambdas} lambdas, folds={folds}", ours, **peers)


def stability(n, p, family, arguments):
    """Time 100 resamples on a given grid, as glmnet gets it, and with the search for that grid."""
    X, y = simulated(n, p, family == "binomial")
    run = partial(jaxreg.stability, X, y, family=family)
    (first, searching), lambdas = first_and_warm(run), run().lambdas
    ours, peers = (first, first_and_warm(partial(run, lambdas))[1]), {}
    if shutil.which(arguments.rscript):
        with tempfile.TemporaryDirectory() as folder:
            for name, values in {"X": X, "y": y, "lambdas": lambdas}.items():
                values.tofile(Path(folder, name))
            cores = str(os.process_cpu_count())
            command = [arguments.rscript, HERE / "stability.R", cores, folder, family]
            times = map(float, subprocess.check_output(command).split())
            peers = dict(zip(("glmnet", "on all cores"), times, strict=True))
    report(f"stability, {n:,} x {p:,}, {family}", ours, **peers, searching=searching)


GRADIENT_CASES = ["tall", "square", "wide", "small", "tall-logistic", "wide-logistic-ridge"]
STABILITY_CASES = [
    (200, 2000, "gaussian"),
    (200, 20_000, "gaussian"),
    (5000, 500, "gaussian"),
    (500, 200, "gaussian"),
    (1000, 1000, "binomial"),
]
DUELS = {
    **{f"gradient-{name}": partial(gradient, name, False) for name in GRADIENT_CASES},
    "path-gradient": partial(gradient, "square", True),
    **{f"targets-{n}-{k}": partial(targets, n, k) for n, k in [(100, 5), (20, 5), (20, "loo")]},
    **{"stability-{}-{}".format(*case): partial(stability, *case) for case in STABILITY_CASES},
}

if __name__ == "__main__":
    main(DUELS, __doc__)
