"""Classes that can be separated have no plain logit, but L1 and L2 penalties fit them well."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import jaxreg

data = load_breast_cancer(as_frame=True)
table = data.data.assign(diagnosis=data.target_names[data.target])
try:
    jaxreg.logit(table, "diagnosis")
except jaxreg.SeparationError as error:
    print(error)

train, test = train_test_split(table, stratify=table["diagnosis"], random_state=0)
found = {}
for name, l1_ratio in (("L1", 1), ("L2", 0)):
    model = jaxreg.cv(train, "diagnosis", family="binomial", l1_ratio=l1_ratio).best_1se
    found[name] = jaxreg.evaluate(model, test)
    print(f"\n{name} keeps {model.n_nonzero} of 30 columns.\n{found[name]}")
