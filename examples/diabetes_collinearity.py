"""Blood serum columns that nearly determine each other: least squares, VIF, and ridge."""

from functools import partial

from sklearn.datasets import load_diabetes

import jaxreg

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
plain, inflation = jaxreg.ols(X, y), jaxreg.vif(X)
print(plain.summary())

ridge = jaxreg.cv(X, y, l1_ratio=0)
table = inflation.to_frame().assign(ols=plain.coef, ridge=ridge.best_1se.coef)
print(table.round(2))  # ridge moves the inflated coefficients most
print(jaxreg.compare({"ols": jaxreg.ols, "ridge": partial(jaxreg.cv, l1_ratio=0)}, X, y, 5))
