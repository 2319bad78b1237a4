"""The log of house prices from 73 columns, 40 of them text: linear models against a tree.

Usage: python house_prices.py FILE. The data is De Cock's (Journal of Statistics Education, 2011),
with the column names of the R package modeldata.
"""

import sys
from functools import partial

import pandas as pd
from sklearn.tree import DecisionTreeRegressor

import jaxreg

houses, formula = pd.read_csv(sys.argv[1]), "log(Sale_Price) ~ ."
print(jaxreg.cv(formula, houses).best_1se)
ways = {
    "least squares": jaxreg.ols,
    "ridge": partial(jaxreg.cv, l1_ratio=0),
    "lasso": jaxreg.cv,
    "tree": DecisionTreeRegressor(min_samples_leaf=10, random_state=0),
}
scores = jaxreg.compare(ways, formula, houses, folds=5, metric="rmse")
print(scores.round(3))
