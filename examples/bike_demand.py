"""Hourly bike rentals, on a log scale: an interaction closes the gap to a tree.

Usage: python bike_demand.py FILE. The data is Fanaee-T and Gama's, as `Bikeshare` in the R package
ISLR2.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

import jaxreg

hours = pd.read_csv(sys.argv[1]).astype({"hr": "category", "workingday": "category"})
hours["demand"] = np.log(hours["bikers"])
hours = hours[["demand", "day", "hr", "workingday", "mnth", "weathersit", "temp", "hum"]]
ways = {
    "additive": jaxreg.cv,
    "hour x working day": lambda X, y: jaxreg.cv("y ~ . + hr:workingday", X.assign(y=y)),
    "tree": DecisionTreeRegressor(min_samples_leaf=10, random_state=0),
}
# The hours of one day are alike, so each day stays in one fold.
scores = jaxreg.compare(ways, hours, "demand", folds=5, metric="rmse", groups="day")
print(scores.round(3))
