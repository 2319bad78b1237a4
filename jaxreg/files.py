"""`load`, which has to know every type of result."""

import os
from typing import Any

# Importing a result's module tells `storage` how it is saved.
import jaxreg.models.cv_results
import jaxreg.models.stability
import jaxreg.models.tuning
import jaxreg.stats.stepwise  # noqa: F401
from jaxreg.models.storage import read_result


def load(file: str | os.PathLike) -> Any:
    """Read a result that `save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    file : path

    Returns
    -------
    Model, Path, CV, Tuned, Stability, Inference or Stepwise
        Whichever was saved.

    Raises
    ------
    ValueError
        If the file is cut short, damaged, not one of jaxreg's, or from a newer release.

    Examples
    --------
    >>> import jaxreg, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jaxreg.fit([[0], [1], [2]], [1, 3, 5], lam=0).save(pathlib.Path(folder, "model.json"))
    ...     jaxreg.load(pathlib.Path(folder, "model.json")).predict([[3]]).round(6)
    array([7.])
    """
    return read_result(file)
