"""Who accepts a personal loan? A logit, three stepwise searches, a lasso and ridge.

Usage: python loan_acceptance.py FILE. The data is the Universal Bank case of Shmueli, Bruce and
Patel, published with their book "Data Mining for Business Analytics".
"""

import sys

import pandas as pd
from sklearn.model_selection import train_test_split

import jaxreg

TARGET = "Personal Loan"
table = pd.read_csv(sys.argv[1]).drop(columns=["ID", "ZIP Code"])
train, test = train_test_split(table, test_size=0.3, stratify=table[TARGET], random_state=42)

models = {"logit": jaxreg.logit(train, TARGET)}
print(models["logit"].summary())
for direction in ("forward", "backward", "both"):
    models[direction] = jaxreg.stepwise(train, TARGET, "binomial", direction)
    print(direction, "leaves out", sorted({*train} - {TARGET, *models[direction].selected}))
for name, l1_ratio in (("lasso", 1), ("ridge", 0)):
    models[name] = jaxreg.cv(train, TARGET, family="binomial", l1_ratio=l1_ratio)

found = {name: jaxreg.evaluate(model, test) for name, model in models.items()}
print(pd.DataFrame({name: each.metrics for name, each in found.items()}).round(3))
# One customer in ten accepts, so a threshold of 0.5 misses many of them.
print(found["logit"].thresholds.round(3))
