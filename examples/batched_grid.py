"""Search 5 l1 ratios x 100 lambdas x 10 folds in one call, then test the winner on new rows."""

from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import PolynomialFeatures

import jaxreg

X, y = load_diabetes(return_X_y=True, as_frame=True)
X = PolynomialFeatures(include_bias=False).set_output(transform="pandas").fit_transform(X)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

result = jaxreg.cv(X_train, y_train, l1_ratio=[0, 0.25, 0.5, 0.75, 1], metric="rmse")
print(result)

grid = result.to_frame()
print("\nThe best lambda of each l1 ratio:")
print(grid.loc[grid.groupby("l1_ratio")["mean"].idxmin()].to_string(index=False))
print(f"\nR2 on new rows: {r2_score(y_test, result.predict(X_test)):.3f}")
