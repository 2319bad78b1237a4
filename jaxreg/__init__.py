"""Fast, certified and differentiable lasso, ridge and elastic net on JAX."""

import sys

# Importing `jax.extend` adds to the key of every `jit` cache. On a first `solve` inside a caller's
# jitted function, it would have that function traced and compiled twice.
if "jax" in sys.modules:
    import jax.extend  # noqa: F401

# The lazy names are imported on first use, so a caller waits only for what it uses.
from jaxreg.runtime.forking import register_fork_handlers
lazy from jaxreg.autodiff.functions import lambda_max, objective, solve, solve_path
lazy from jaxreg.autodiff.solution import Solution
lazy from jaxreg.data.formulas import find_formula_columns
lazy from jaxreg.errors import ConvergenceWarning, SeparationError
lazy from jaxreg.estimators.classifiers import LogisticRegression, LogisticRegressionCV
lazy from jaxreg.estimators.regressors import ElasticNet, Lasso, LinearRegression, Ridge
lazy from jaxreg.estimators.searches import ElasticNetCV, LassoCV, RidgeCV
lazy from jaxreg.families.base import Family
lazy from jaxreg.files import load
lazy from jaxreg.models.cross_validation import cv
lazy from jaxreg.models.cv_results import CV
lazy from jaxreg.models.fitting import fit, path
lazy from jaxreg.models.results import Model, Path
lazy from jaxreg.models.stability import Stability, stability
lazy from jaxreg.models.tuning import Tuned, tune
lazy from jaxreg.runtime.cache import use_cache
lazy from jaxreg.runtime.files import write_atomically
lazy from jaxreg.stats.collinearity import vif
lazy from jaxreg.stats.comparison import compare
lazy from jaxreg.stats.diagnostics import Diagnostics
lazy from jaxreg.stats.evaluation import Evaluation, evaluate
lazy from jaxreg.stats.inference import Inference
lazy from jaxreg.stats.nested import anova
lazy from jaxreg.stats.regressions import logit, ols
lazy from jaxreg.stats.significance import Significance
lazy from jaxreg.stats.stepwise import Stepwise, stepwise

register_fork_handlers()

__version__ = "0.1.0"
__all__ = [
    "CV",
    "ConvergenceWarning",
    "Diagnostics",
    "ElasticNet",
    "ElasticNetCV",
    "Evaluation",
    "Family",
    "Inference",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Model",
    "Path",
    "Ridge",
    "RidgeCV",
    "SeparationError",
    "Significance",
    "Solution",
    "Stability",
    "Stepwise",
    "Tuned",
    "anova",
    "compare",
    "cv",
    "evaluate",
    "find_formula_columns",
    "fit",
    "lambda_max",
    "load",
    "logit",
    "objective",
    "ols",
    "path",
    "solve",
    "solve_path",
    "stability",
    "stepwise",
    "tune",
    "use_cache",
    "vif",
    "write_atomically",
]
