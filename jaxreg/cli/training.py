"""From a file and a question to the table that the library fits."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxreg.cli import screening
from jaxreg.cli.messages import counted, quoted, some
from jaxreg.cli.reading.columns import as_frame, infer_columns
from jaxreg.cli.reading.files import read_sheet
from jaxreg.cli.reading.numbers import Notation
from jaxreg.cli.reading.sheet import Sheet
from jaxreg.cli.response import CLASS_FAMILIES, choose_family, find_class
from jaxreg.cli.roles import Roles, assign_roles
from jaxreg.cli.settings import Question, Source


@dataclass(frozen=True)
class Training:
    """What is fitted, and how that was decided."""

    table: pd.DataFrame
    arguments: tuple[Any, Any]  # X and y, or a formula and its table
    options: dict[str, Any]
    family: str
    family_reason: str
    left_out: dict[str, str]  # the reason for each column
    holes: dict[str, int]  # the missing values of each column that has some
    remarks: list[str]  # on how the file was read
    totals: list[str]  # on rows that are no data

    def describe(self, result: Any) -> list[str]:
        """Say what was chosen, and how many rows the `result` used."""
        family = f"Family: {self.family}, {self.family_reason}."
        if result.positive_class is not None:
            family += f" The class that is modelled is {quoted(result.positive_class)}."
        rows = f"Used {result.n_rows:,} of {counted(len(self.table), 'row')}"
        if result.n_dropped:
            worst = [f"{quoted(name)} ({count:,})" for name, count in self.holes.items()]
            rows += f"; {result.n_dropped:,} had missing values, in {', '.join(worst[:8])}"
            rows += " and others" * (len(worst) > 8)
        reasons: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            reasons.setdefault(reason, []).append(name)
        left_out = [f"Left out {some(names, 20)}: {why}." for why, names in reasons.items()]
        return [family, *left_out, *self.totals, f"{rows}."]

    def facts(self, result: Any) -> dict[str, Any]:
        """Return the same for scripts."""
        return {
            "response": result.response_name,
            "family": self.family,
            "classes": result.classes,
            "positive_class": result.positive_class,
            "n_rows": result.n_rows,
            "n_dropped": result.n_dropped,
            "missing": self.holes,
            "left_out": self.left_out,
            "remarks": self.remarks + self.totals,
        }


def _choose_cells(
    sheet: Sheet, roles: Roles, notation: Notation
) -> tuple[dict[str, Any], np.ndarray, dict[str, str], list[str]]:
    """Return typed columns, their rows' numbers, and the columns and rows that were left out."""
    left_out, totals = dict.fromkeys(roles.dropped, "named in --drop"), []
    if label := screening.total_label(sheet):
        totals.append(f"Left out row {sheet.rows[-1]}, which is labelled {quoted(label)}.")
        sheet = sheet.take(sheet.rows != sheet.rows[-1])
    unsure = roles.offered - roles.categories | roles.offered & sheet.indexes
    for place, name in enumerate(sheet.names):
        if not name and roles.offered:
            left_out[f"column {place + 1}"] = "no name" + ", like a saved row index" * (place == 0)
        elif name in unsure and (reason := screening.why_a_row_label(sheet, place)):
            left_out[name] = reason
    wanted = roles.needed | (roles.offered - left_out.keys())
    # With the target last, the predictors stay one piece of memory.
    names = [name for name in sheet.names if name in wanted]
    places = sheet.find(sorted(names, key=lambda name: name == roles.target))
    columns, rows = infer_columns(sheet, places, roles.categories, notation), sheet.rows
    if screening.ends_in_sums(columns.values()):
        totals.append(f"Left out row {rows[-1]}, which holds the sums of the rows above it.")
        columns, rows = {name: values[:-1] for name, values in columns.items()}, rows[:-1]
    for name in places:
        if name in roles.offered and (reason := screening.why_useless(name, columns[name])):
            left_out[name] = reason
            del columns[name]
    if left_out and len(columns) == 1 + len(roles.per_row) and roles.target in columns:
        why = "; ".join(f"{quoted(name)}: {why}" for name, why in list(left_out.items())[:5])
        raise ValueError(f"No column is left to predict from ({why}).")
    return columns, rows, left_out, totals


def _prepare(sheet: Sheet, source: Source, question: Question) -> Training:
    sheet = sheet.take(sheet.filled())
    if len(sheet.rows) < 2:
        raise ValueError(f"The file has {counted(len(sheet.rows), 'row')} below its header.")
    roles = assign_roles(sheet, question)
    columns, rows, left_out, totals = _choose_cells(sheet, roles, Notation.of(sheet, source))
    counts = Counter({name: int(pd.isna(values).sum()) for name, values in columns.items()})
    holes = dict((+counts).most_common())
    # The library looks for every name in a formula, also those that are only removed.
    table = as_frame(columns | dict.fromkeys(roles.idle, np.nan), rows)
    target = None if roles.target is None else table[roles.target]
    family, reason = choose_family(question, target)
    for name in (name for name, values in columns.items() if values.dtype == object):
        screening.refuse_twin_levels(table[name])
    if target is not None and target.dtype == float and family in CLASS_FAMILIES:
        table[roles.target] = target = target.convert_dtypes()  # the class 1, and not 1.0
    options: dict[str, Any] = {"missing": "drop", **roles.per_row}
    if question.positive_class is not None:
        if family == "gaussian":
            raise ValueError(
                f"--positive-class needs classes, but the family is gaussian, {reason}."
            )
        options["positive_class"] = find_class(question.positive_class, target)
    arguments = (table, roles.target) if question.formula is None else (question.formula, table)
    return Training(
        table=table,
        arguments=arguments,
        options=options,
        family=family,
        family_reason=reason,
        left_out=left_out,
        holes=holes,
        remarks=sheet.remarks,
        totals=totals,
    )


def read_training(source: Source, question: Question) -> Training:
    """Read a file for a fit."""
    has_codes = bool(question.categorical or question.groups)  # among which 1.1 is not 1.10
    training = _prepare(read_sheet(source, verbatim=has_codes), source, question)
    pa.default_memory_pool().release_unused()  # the cells' text, before the fit needs the room
    return training
