"""Tell which package a docstring is from, by its word counts: a sparse multinomial lasso."""

import ast
import sysconfig
from pathlib import Path

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import train_test_split

import jaxreg

DOCUMENTED = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
texts = {
    text: package
    for package in ("asyncio", "email", "logging")
    for file in sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py"))
    for node in ast.walk(ast.parse(file.read_bytes()))
    if isinstance(node, DOCUMENTED) and (text := ast.get_docstring(node))
}
train, test, y, y_test = train_test_split(list(texts), list(texts.values()), random_state=0)
words = CountVectorizer(binary=True, min_df=2).fit(train)

X = words.transform(train)  # a SciPy sparse matrix, and it stays one
result = jaxreg.cv(X, y, 30, 5, family="multinomial", l1_ratio=0.5, standardize=False)
for package, coef in zip(result.classes, result.best.coef, strict=True):
    print(package, words.get_feature_names_out()[coef.argsort()[:-6:-1]])
judged = jaxreg.evaluate(result, words.transform(test), y_test)
print(judged)
