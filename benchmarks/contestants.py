"""Time one Python library on one job, in a process of its own.

Usage: python contestants.py LIBRARY CORES DIRECTORY. The job is read from DIRECTORY, and
result.json is written there. With `serve` for CORES and DIRECTORY, jobs are read from standard
input and each runs in a fork. Only NumPy and the library itself are imported, so this file also
runs on the older Python that some peers need.
"""

import contextlib
import ctypes
import functools
import importlib
import itertools
import json
import math
import os
import signal
import sys
import time
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

POLL_INTERVAL_SECONDS = 0.02
TIMEOUT_SLACK_SECONDS = 0.1  # for the memory measurements between calls
# A first call this long is not repeated, unless it included compilation.
LONG_CALL_SECONDS = 6


def with_jaxreg(job, X, y, lambdas, folds, cores):
    import jax  # noqa: F401 (not part of the first call, unlike jaxreg's own modules)

    import jaxreg

    def run():
        result = jaxreg.cv(
            X,
            y,
            lambdas,
            folds="loo" if job["leave_one_out"] else folds,
            family=job["family"],
            l1_ratio=job["l1_ratios"],
            lower=0 if job["nonnegative"] else None,
            relax=job["relax"],
            standardize=False,
            progress=False,
        )
        assert result.converged
        return result.l1_ratio, result.lambdas, result.path.intercept, result.path.coef

    return run


def with_vmap(job, X, y, lambdas, folds, cores):
    """Cross-validate as a batched-grid script would: jit(vmap(solve_path)) over fold weights."""
    import jax
    import jax.numpy as jnp

    import jaxreg

    jax.config.update("jax_enable_x64", True)
    family, ratios, n_folds = job["family"], job["l1_ratios"], folds.max() + 1
    # The last fold holds nothing out, and is the fit on all rows.
    weights = 1.0 * (folds != np.arange(n_folds + 1)[:, None])
    held_out = np.argsort(weights, axis=1, kind="stable")[:, : np.bincount(folds).max()]

    @jax.jit
    def cross_validate(X, y, lambdas, weights, held_out):
        def one_fold(l1_ratio, own, rows):
            options = {"family": family, "l1_ratio": l1_ratio, "standardize": False}
            path = jaxreg.solve_path(X, y, lambdas, weights=own, **options)
            eta = path.coef @ X[rows].T + path.intercept[:, None]
            return path, losses(family, y[rows], eta, jnp) @ (1 - own[rows])

        def one_ratio(l1_ratio):
            paths, loss = jax.vmap(one_fold, (None, 0, 0))(l1_ratio, weights, held_out)
            return (
                paths.converged.all(),
                loss.sum(axis=0).min(),
                paths.intercept[-1],
                paths.coef[-1],
            )

        if len(ratios) == 1:
            return jax.tree.map(lambda part: part[None], one_ratio(ratios[0]))
        return jax.vmap(one_ratio)(jnp.array(ratios))

    def run():
        found = cross_validate(X, y, lambdas, weights, held_out)
        converged, loss, intercept, coef = jax.device_get(found)
        assert converged.all()
        return ratios[loss.argmin()], lambdas, intercept[loss.argmin()], coef[loss.argmin()]

    return run


def with_sklearn(job, X, y, lambdas, folds, cores):
    from sklearn import linear_model
    from sklearn.model_selection import PredefinedSplit

    n, ratios = len(y), job["l1_ratios"]
    shared = {"cv": PredefinedSplit(folds), "n_jobs": cores}

    def ridge():
        model = linear_model.RidgeCV(alphas=lambdas * n).fit(X, y)
        return 0.0, [model.alpha_ / n], [model.intercept_], [model.coef_]

    def elastic_net():
        model = linear_model.ElasticNetCV(l1_ratio=ratios, alphas=lambdas, **shared).fit(X, y)
        return model.l1_ratio_, [model.alpha_], [model.intercept_], [model.coef_]

    def logistic():
        model = linear_model.LogisticRegressionCV(
            Cs=1 / (lambdas * n),
            l1_ratios=ratios,
            solver="liblinear" if ratios[0] else "lbfgs",
            intercept_scaling=100,  # liblinear penalizes the intercept; this nearly frees it
            scoring="neg_log_loss",
            use_legacy_attributes=False,
            **shared,
        ).fit(X, y)
        return ratios[0], [1 / (model.C_ * n)], model.intercept_, model.coef_

    if job["family"] == "binomial":
        return logistic
    return ridge if job["leave_one_out"] else elastic_net


_fold_scorers = []  # forked workers inherit these closures, which cannot be pickled


def score_fold(l1_ratio, fold):
    return _fold_scorers[-1](l1_ratio, fold)


def make_cross_validator(job, X, y, folds, solve, cores=1):
    """Return a function that cross-validates a peer whose own routine does not take our folds.

    `solve(l1_ratio, training)` returns the intercepts (L,) and coefficients (L, p) of a path.
    """

    def compute_fold_loss(l1_ratio, fold):
        held_out = folds == fold
        intercept, coef = solve(l1_ratio, ~held_out)
        eta = coef @ X[held_out].T + intercept[:, None]
        return losses(job["family"], y[held_out], eta).sum(axis=1)

    _fold_scorers.append(compute_fold_loss)
    starmap = itertools.starmap
    if cores > 1:
        import multiprocessing

        from threadpoolctl import threadpool_limits

        pool = multiprocessing.get_context("fork").Pool(cores, threadpool_limits, (1,))
        starmap = functools.partial(pool.starmap, chunksize=1)

    def compute_minimum_loss(l1_ratio):
        return sum(starmap(score_fold, [(l1_ratio, fold) for fold in np.unique(folds)])).min()

    def cross_validate():
        l1_ratio = min(job["l1_ratios"], key=compute_minimum_loss)
        return l1_ratio, *solve(l1_ratio, np.ones(len(y), bool))

    return cross_validate


def with_adelie(job, X, y, lambdas, folds, cores):
    import adelie

    X = np.asfortranarray(X)
    make_glm = getattr(adelie.glm, job["family"])

    def solve(l1_ratio, training):
        state = adelie.grpnet(
            X,
            make_glm(y, weights=training / training.sum()),
            alpha=l1_ratio,
            lmda_path=lambdas,
            early_exit=False,
            tol=1e-9 if job["tight"] else 1e-7,
            n_threads=cores,
            progress_bar=False,
        )
        return state.intercepts, state.betas

    cross_validate = make_cross_validator(job, X, y, folds, solve)

    def run():
        l1_ratio, intercept, coef = cross_validate()
        return l1_ratio, lambdas, intercept, coef.toarray()

    return run


def with_skglm(job, X, y, lambdas, folds, cores):
    import skglm

    def solve(l1_ratio, training):
        warnings.simplefilter("ignore")
        own = np.asfortranarray(X[training]), y[training]
        if job["family"] == "gaussian":
            fits = skglm.ElasticNet(l1_ratio=l1_ratio).path(*own, lambdas)[1].T
            return fits[:, -1], fits[:, :-1]
        model, fits = skglm.SparseLogisticRegression(l1_ratio=l1_ratio, warm_start=True), []
        for lam in lambdas:
            model.set_params(alpha=lam).fit(*own)
            fits.append(np.append(model.intercept_, model.coef_))
        return np.array(fits)[:, 0], np.array(fits)[:, 1:]

    cross_validate = make_cross_validator(job, X, y, folds, solve, cores)

    def run():
        l1_ratio, *fits = cross_validate()
        return l1_ratio, lambdas, *fits

    return run


def with_glum(job, X, y, lambdas, folds, cores):
    from glum import GeneralizedLinearRegressorCV
    from sklearn.model_selection import PredefinedSplit

    def run():
        model = GeneralizedLinearRegressorCV(
            family=job["family"],
            l1_ratio=job["l1_ratios"],
            alphas=lambdas,
            cv=PredefinedSplit(folds),
            n_jobs=cores,
        ).fit(X, y)
        return model.l1_ratio_, [model.alpha_], [model.intercept_], [model.coef_]

    return run


def losses(family, y, eta, xp=np):
    return (y - eta) ** 2 / 2 if family == "gaussian" else xp.logaddexp(0, eta) - y * eta


def flat_fits(lambdas, intercept, coef):
    """Give each fit, and each of its classes, a row: lambda, intercept and coefficients."""
    each = np.repeat(lambdas, np.size(intercept) // len(lambdas))
    return np.column_stack([each, np.ravel(intercept), np.reshape(coef, (len(each), -1))])


def resident_megabytes(field):
    """Read VmRSS (now) or VmHWM (the peak) from Linux; NaN on other systems."""
    status = Path("/proc/self/status")
    if not status.exists():
        return float("nan")
    return int(status.read_text().split(f"{field}:")[1].split()[0]) / 1000


def measure(run):
    """Return the seconds that `run` took, the peak megabytes that it added, and its result."""
    with contextlib.suppress(OSError, AttributeError, TypeError):  # Linux with glibc only
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    seconds, result = timed(run)
    return seconds, resident_megabytes("VmHWM") - before, result


def timed(run):
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


LIBRARIES = {
    "jaxreg": with_jaxreg,
    "jaxreg, vmap": with_vmap,
    "scikit-learn": with_sklearn,
    "adelie": with_adelie,
    "glum": with_glum,
    "skglm": with_skglm,
}


@dataclass(frozen=True)
class Timeout:
    """When to stop a job in which no call has finished within `call_seconds`."""

    call_seconds: float = math.inf
    startup_seconds: float = 0.0  # extra time for the first call


NO_TIMEOUT = Timeout()


def wait_for_job(pid, directory, timeout):
    """Return the exit code of the child `pid`, or None after a timeout. End its process group.

    The child appends a line to the file `progress` when it has loaded its library and its data,
    and then the seconds of each call.
    """
    line_count = 0
    last_progress_time = math.inf
    is_running = True
    try:
        while True:
            exited_pid, status = os.waitpid(pid, os.WNOHANG)
            if exited_pid:
                is_running = False
                return os.waitstatus_to_exitcode(status)
            lines = (directory / "progress").read_text().split("\n")[:-1]
            if len(lines) > line_count:
                line_count = len(lines)
                last_progress_time = time.monotonic()
            seconds = [float(line) for line in lines[1:]]
            if min(seconds, default=math.inf) > timeout.call_seconds:
                allowed = timeout.call_seconds + (0 if seconds else timeout.startup_seconds)
                if time.monotonic() - last_progress_time > allowed + TIMEOUT_SLACK_SECONDS:
                    return None
            time.sleep(POLL_INTERVAL_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        if is_running:
            os.waitpid(pid, 0)


def report_progress(directory, value):
    with (directory / "progress").open("a") as stream:
        stream.write(f"{value}\n")


def read_job(directory):
    return json.loads((directory / "job.json").read_text())


def run_job(library, cores, directory):
    job = read_job(directory)
    X, y, lambdas, folds = (
        np.fromfile(directory / name) for name in ("X", "y", "lambdas", "folds")
    )
    if job["sparse"]:
        from scipy.sparse import csc_array

        indices = (np.fromfile(directory / name).astype(np.int32) for name in ("rows", "starts"))
        X = csc_array((X, *indices), (len(y), job["p"]))
    run = LIBRARIES[library](job, X.reshape(len(y), -1), y, lambdas, folds.astype(int), cores)
    if job["single_call"]:
        _, *fits = run()
        flat_fits(*fits).tofile(directory / "fits")
        return
    report_progress(directory, "ready")
    first_seconds, first_megabytes, (l1_ratio, *fits) = measure(run)
    report_progress(directory, first_seconds)
    seconds = [first_seconds]
    megabytes = [first_megabytes]
    if library.startswith("jaxreg") or first_seconds < LONG_CALL_SECONDS:
        second_seconds, second_megabytes, _ = measure(run)
        report_progress(directory, second_seconds)
        seconds.append(second_seconds)
        megabytes.append(second_megabytes)
        while sum(seconds[1:]) < job["repeat_seconds"]:
            seconds.append(timed(run)[0])
            report_progress(directory, seconds[-1])
    flat_fits(*fits).tofile(directory / "fits")
    result = {"seconds": seconds, "megabytes": megabytes, "l1_ratio": float(l1_ratio)}
    (directory / "result.json").write_text(json.dumps(result))


def compile_skglm(family):
    """Have Numba compile skglm's solver for `family`, on a small problem."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 30))
    y = 1.0 * (X.sum(axis=1) > 0)
    job = {"family": family, "l1_ratios": [1.0]}
    with_skglm(job, X, y, np.geomspace(0.1, 0.001, 5), np.arange(100) % 2, 1)()


def serve_jobs(library):
    """Run each request on standard input in a fork, and print its exit code."""
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the library's own output must not be read as a response
    importlib.import_module(library)
    compiled_families = set()
    print("ready", file=responses, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        directory = Path(request["directory"])
        family = read_job(directory)["family"]
        if library == "skglm" and family not in compiled_families:
            compile_skglm(family)
            compiled_families.add(family)
        if (pid := os.fork()) == 0:
            try:
                os.setpgid(0, 0)
                os.environ["JOBLIB_TEMP_FOLDER"] = str(directory)
                run_job(library, request["cores"], directory)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        exit_code = wait_for_job(pid, directory, Timeout(**request["timeout"]))
        print(json.dumps(exit_code), file=responses, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[2] == "serve":
        serve_jobs(sys.argv[1])
    else:
        run_job(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
