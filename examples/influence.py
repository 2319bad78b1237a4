"""Each row's influence on one prediction, from a single gradient in the row weights."""

import jax
import jax.numpy as jnp
from sklearn.datasets import load_breast_cancer

import jaxreg

jax.config.update("jax_enable_x64", True)

X, y = load_breast_cancer(return_X_y=True)
patient, X, y = X[13], X[100:], y[100:]


def log_odds(weights):
    """Fit on the weighted rows, and predict for one patient who is not among them."""
    fit = jaxreg.solve(X, y, 0.02, family="binomial", l1_ratio=0, weights=weights)
    return patient @ fit.coef + fit.intercept


ones = jnp.ones(len(y))
full, gradient = jax.value_and_grad(log_odds)(ones)

# The gradient foretells what any small change in the weights would do, without a refit.
rows = jnp.argsort(-jnp.abs(gradient))[:5]
foretold = -0.1 * gradient[rows]
refitted = jnp.array([log_odds(ones.at[row].set(0.9)) for row in rows]) - full
print(f"Log-odds of a benign tumour: {full:.3f}. The change if a row counts 10% less:")
for values in zip(rows, foretold, refitted, strict=True):
    print("row {:3d}: {:+.4f} by the gradient, {:+.4f} by refitting".format(*values))
