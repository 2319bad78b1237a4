"""Run the solver from Python: prepare the data, batch the folds, route lambdas and score fits."""
