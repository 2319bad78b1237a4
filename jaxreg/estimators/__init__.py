"""scikit-learn's linear models, fitted by jaxreg's engine.

Each class inherits prediction, tags and parameter checks from its namesake, and replaces `fit`.
"""
