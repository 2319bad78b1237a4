"""A polynomial of degree 15 on 20 points overfits, and a penalty cures it."""

import numpy as np
import pandas as pd

import jaxreg

rng = np.random.default_rng(0)
x = rng.uniform(-1, 1, 1020)
table = pd.DataFrame({"x": x, "y": np.sin(3 * x) + rng.normal(scale=0.3, size=len(x))})
train, test = table[:20], table[20:]


def powers(degree: int) -> str:
    """Return the formula of a polynomial."""
    return "y ~ " + " + ".join(f"I(x**{k})" for k in range(1, degree + 1))


models = {f"degree {degree}": jaxreg.ols(powers(degree), train) for degree in (1, 3, 15)}
models["degree 15, ridge"] = jaxreg.cv(powers(15), train, l1_ratio=0).best_1se
models["degree 15, lasso"] = jaxreg.cv(powers(15), train).best_1se
errors = pd.DataFrame(
    {
        part: {name: jaxreg.evaluate(model, rows).metrics["rmse"] for name, model in models.items()}
        for part, rows in (("train", train), ("test", test))
    }
)
print(errors.round(2))
