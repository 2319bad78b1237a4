"""`fit` and `path`."""

from typing import Any, Unpack

from jaxreg.data.gathering import agree_on_call
from jaxreg.data.values import scalar
from jaxreg.drivers.driver import Driver, PathResult
from jaxreg.models.job import Job, Options
from jaxreg.models.lambdas import Grid, read_lam, read_lambdas
from jaxreg.models.results import Model, Path
from jaxreg.models.stacking import stack_paths
from jaxreg.solvers.config import FIT_TOL, PATH_TOL


def sweep_all_rows(job: Job, l1_ratio: float, grid: Grid) -> list[PathResult]:
    """Fit every target on all rows."""
    with job.running(grid.size, grid.size) as (prepared, _):
        driver = Driver(prepared, [], grid.size)
        wanted = dict(enumerate(grid.lambdas(driver, l1_ratio)))
        return list(driver.solve_grids(l1_ratio, wanted).values())


def fit(
    X: Any,
    y: Any,
    lam: Any,
    *,
    l1_ratio: float = 1.0,
    tol: float = FIT_TOL,
    **options: Unpack[Options],
) -> Model:
    """Fit a lasso, ridge or elastic net at one lambda.

    The objective is the weighted mean loss plus
    ``lam * sum(pf * (l1_ratio * |s * b| + (1 - l1_ratio) / 2 * (s * b)**2))``, where ``pf`` is
    the penalty factor and ``s`` is each column's standard deviation, or 1 without `standardize`.

    Parameters
    ----------
    X : NumPy, JAX or SciPy sparse array or table of shape (n, p), or a formula
        A table is a pandas, Polars or Arrow one, and may have text and categorical columns. After
        a formula such as ``"mass ~ bill + species"``, the table takes the place of y.
    y : array of shape (n,), or the name of a column of X
        Numbers, or any labels for a family of classes. A gaussian y of shape (n, T), or a
        list of T names, is T separate problems, and the result's arrays gain a leading T axis.
    lam : float
        The strength of the penalty, or one for each target. 0 is solved directly.
    l1_ratio : float, default 1
        1 is the lasso and 0 is ridge.
    tol : float, default 1e-10
        The fit ends when `kkt` is below this. The objective is then within about `tol` times the
        intercept-only objective of its optimum.
    **options
        The keywords under Other Parameters.

    Returns
    -------
    Model

    Other Parameters
    ----------------
    family : {"gaussian", "binomial", "multinomial", "poisson"} or Family, default "gaussian"
        A multinomial model has coefficients (classes, p). For a Poisson rate, give the logarithm of
        the exposure as `offset`.
    positive_class : label, optional
        The class whose probability is modelled; by default the later one in sorted order.
    weights, offset : array of shape (n,), or the name of a column of X, optional
        A column that is named here or as `y` is not a predictor.
    penalty_factor : array of shape (p,), or dict by column or term name, optional
        Used as given. 0 leaves a column unpenalized, and ``inf`` excludes it.
    lower, upper : float, or as `penalty_factor`, optional
        Bounds on the coefficients, in the data's units. They must admit 0.
    standardize, fit_intercept : bool, default True
        Coefficients come back in the data's own units either way.
    missing : {"raise", "drop"}, default "raise"
        "drop" leaves out rows with a hole in any column or argument that the fit uses.
    max_iter : int, default 100000
        The most solver steps for any one lambda.
    dtype : float64 or float32, default float64
        The type of the coefficients and predictions.
    devices : list of JAX devices, optional
        They share the rows of tall data, and otherwise the folds, targets or resamples. With those
        of several processes, each passes its own rows and all get the same result.
    memory_limit : float, optional
        Bytes of working memory on each device; by default most of what it has. An X that would take
        more than half of that, and a tall memory map, is read in blocks and never copied.
    progress : bool, optional
        By default a bar shows on long work, at a terminal or in a notebook.

    Raises
    ------
    SeparationError
        If unpenalized columns separate the classes.
    ValueError
        For any other bad input.

    Warns
    -----
    ConvergenceWarning
        If the fit could not be certified.

    Examples
    --------
    >>> import jaxreg
    >>> model = jaxreg.fit([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7], lam=0.1)
    >>> model.coef.round(3)
    array([1.911, 0.   ])
    """
    agree_on_call(options, lam=lam, l1_ratio=l1_ratio, tol=tol)
    l1_ratio, job = scalar(l1_ratio, "l1_ratio", 0, 1), Job(X, y, tol, **options)
    sweeps = sweep_all_rows(job, l1_ratio, read_lam(lam, job.data.y))
    job.warn_if_unconverged({l1_ratio: sweeps})
    return stack_paths(job.schema, job.paths(sweeps, [l1_ratio] * len(sweeps)), l1_ratio)[0]


def path(
    X: Any,
    y: Any,
    lambdas: Any = 100,
    *,
    l1_ratio: float = 1.0,
    lambda_min_ratio: float | None = None,
    tol: float = PATH_TOL,
    **options: Unpack[Options],
) -> Path:
    """Fit along a grid of lambdas.

    Parameters
    ----------
    X, y, l1_ratio
        As for `fit`.
    lambdas : int or array of shape (L,), default 100
        Given values keep their order. A count makes a descending log grid that starts at the
        smallest lambda that zeroes every penalized coefficient. For ridge it spans the spectrum
        of X, from nearly null to nearly unpenalized. Each target gets its own grid, which can
        also be given, as (T, L).
    lambda_min_ratio : float, optional
        The automatic grid's last lambda over its first; by default 1e-4 if n > p, else 1e-2.
    tol : float, default 1e-6
        As for `fit`.
    **options
        `family`, `weights`, `penalty_factor` and the other keywords of `fit`.

    Returns
    -------
    Path

    Examples
    --------
    >>> import jaxreg
    >>> jaxreg.path([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7], lambdas=3).n_nonzero.tolist()
    [0, 1, 1]
    """
    agree_on_call(options, lambdas=(lambdas, lambda_min_ratio), l1_ratio=l1_ratio, tol=tol)
    l1_ratio, job = scalar(l1_ratio, "l1_ratio", 0, 1), Job(X, y, tol, **options)
    sweeps = sweep_all_rows(job, l1_ratio, read_lambdas(lambdas, lambda_min_ratio, job.data.y))
    job.warn_if_unconverged({l1_ratio: sweeps})
    return stack_paths(job.schema, job.paths(sweeps, [l1_ratio] * len(sweeps)), l1_ratio)
