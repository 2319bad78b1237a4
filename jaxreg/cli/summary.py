"""`jaxreg summary`."""

from typing import Any

import jaxreg
from jaxreg.cli.cache import warn_if_cache_is_not_private
from jaxreg.cli.messages import show, show_json
from jaxreg.cli.settings import Question, Source
from jaxreg.cli.training import Training, read_training

_MEASURES = ("loglik", "aic", "bic", "r2", "adj_r2", "pseudo_r2")


def _fit(training: Training, direction: str | None, criterion: str) -> Any:
    warn_if_cache_is_not_private()
    X, y = training.arguments
    if direction is not None:
        return jaxreg.stepwise(X, y, training.family, direction, criterion, **training.options)
    return (jaxreg.ols if training.family == "gaussian" else jaxreg.logit)(X, y, **training.options)


def run(
    source: Source, question: Question, direction: str | None, criterion: str, as_json: bool
) -> None:
    """Fit without a penalty, after stepwise selection in a `direction` if there is one."""
    training = read_training(source, question)
    if training.family not in ("gaussian", "binomial"):
        raise ValueError(
            f"A summary needs numbers or two classes, but the family is {training.family}, "
            f"{training.family_reason}. Use jaxreg fit."
        )
    result = _fit(training, direction, criterion)
    model = result if direction is None else result.model
    if not as_json:
        show("\n".join([*training.describe(model), "", str(result)]))
        return
    measures = {name: getattr(model, name, None) for name in _MEASURES}
    document = training.facts(model) | {k: v for k, v in measures.items() if v is not None}
    if direction is not None:
        document["selected"] = list(result.selected)
    document["table"] = model.table.rename_axis("name").reset_index().to_dict("records")
    show_json(document)
