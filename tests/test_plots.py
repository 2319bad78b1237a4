"""Figures, and results as HTML."""

import io
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg

SAVED = Path(__file__).parent / "saved" / "v1"
ODD_NAMES = ["<script>alert(1)</script>", r"$\undefined{$", "_hidden"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def drawn(ax):
    ax.figure.savefig(io.BytesIO())
    return ax


@pytest.mark.parametrize("name", ["model", "path", "cv", "tuned", "stability"])
def test_every_result_draws_on_given_or_new_axes(name):
    result, (_, ax) = jaxreg.load(SAVED / f"{name}.json"), pyplot.subplots()
    assert drawn(result.plot(ax=ax)) is ax
    assert len(pyplot.get_fignums()) == 1
    assert drawn(result.plot()).get_xlabel() == ax.get_xlabel() != ""


def test_path_labels_are_inside_the_figure_and_apart(rng):
    X = pd.DataFrame(rng.normal(size=(100, 16))).add_prefix(
        "a rather long name for a column, number "
    )
    path = jaxreg.path(X, X.sum(axis=1) + rng.normal(size=100), 20)
    ax = drawn(path.plot())
    boxes = [Text.get_window_extent(label) for label in ax.texts]
    assert len(boxes) == 10
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(box.x1, box.y1) for box in boxes)
    for line in ax.lines[1:]:
        assert_array_equal(line.get_ydata(), path.to_frame()[line.get_label()])
    assert len(ax.collections[0].get_segments()) == 6


def test_the_curve_shows_errors_choices_and_counts(xy):
    result = jaxreg.cv(*xy, 9, l1_ratio=[0.5, 1], lambda_min_ratio=0.01)
    ax = drawn(result.plot())
    points, _, (bars,) = ax.containers[0]
    assert_array_equal(points.get_ydata(), result.mean)
    assert_allclose([np.ptp(bar[:, 1]) for bar in bars.get_segments()], 2 * result.se)
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [result.lambda_min, result.lambda_1se]
    counts = [int(label.get_text()) for label in ax.child_axes[0].get_xticklabels()]
    assert counts == result.path.n_nonzero[::-1].tolist()
    labels = [text.get_text() for text in drawn(result.plot_grid()).get_legend().get_texts()]
    assert labels == ["l1_ratio 0.5", "l1_ratio 1", "best"]


@pytest.mark.parametrize("lambdas", [[0.0], [0.1], [100.0, 50.0], [0.1, 0.0, 1.0]])
def test_odd_grids_and_odd_names(xy, lambdas):
    holdout = [(np.arange(70), np.arange(70, 100))]
    result = jaxreg.cv(pd.DataFrame(xy[0], columns=ODD_NAMES), xy[1], lambdas, holdout)
    drawn(result.plot())
    drawn(result.plot_grid())
    used = {
        name for name, column in zip(ODD_NAMES, result.path.coef.T, strict=True) if column.any()
    }
    assert {label.get_text() for label in drawn(result.path.plot()).texts} == used
    widths = [bar.get_width() for bar in drawn(result.best.plot()).patches]
    assert sorted(widths) == sorted(result.best.coef[result.best.coef != 0])


def test_many_targets_are_drawn_one_at_a_time():
    result = jaxreg.load(SAVED / "cv-targets.json")
    with pytest.raises(ValueError, match=r"target\(t\)"):
        result.plot()
    assert drawn(result.target(1).plot()).containers


def test_html_keeps_text_as_text(xy):
    labels = pd.Series(np.where(xy[1] > 0, "<img src=x>", "&"), name="<b>")
    result = jaxreg.cv(pd.DataFrame(xy[0], columns=ODD_NAMES), labels, [1e-3], family="binomial")
    for each in (result, result.path, result.best):
        parser, tags, texts = HTMLParser(), set(), []
        parser.handle_starttag, parser.handle_data = (
            lambda tag, _, seen=tags: seen.add(tag),
            texts.append,
        )
        parser.feed(each._repr_html_())
        assert {"table", "td"} <= tags <= {"div", "p", "span", "strong", "table", "td", "th", "tr"}
        assert all(text in "".join(texts) for text in ("<img src=x>", "<b>"))
    assert all(name in "".join(texts) for name in ODD_NAMES)


def test_classical_plots(table):
    table = table.rename(columns={"x": ODD_NAMES[1]}).set_axis([f"$row {k}^" for k in range(100)])
    search = jaxreg.stepwise(table, "y")
    assert drawn(search.plot()).get_xticklabels()[0].get_text() == "start"
    assert_allclose(search.plot().lines[0].get_ydata(), search.history["aic"])
    assert_allclose(drawn(search.model.plot()).lines[0].get_xdata()[::-1], search.model.coef)
    logit = jaxreg.logit(table.replace("small", ODD_NAMES[1]), "size")
    for model in (search.model, logit):
        checks = model.diagnostics()
        assert len([drawn(ax) for ax in checks.plot()]) == 4
        shown = drawn(checks.plot(kind="cooks_distance")).lines[0].get_ydata()
        assert_allclose(shown, checks.table["cooks_distance"])
    judged = jaxreg.evaluate(logit, table.replace("small", ODD_NAMES[1]))
    roc, _, confusion = map(drawn, judged.plot())
    assert_allclose(np.trapezoid(*roc.lines[1].get_data()[::-1]), judged.metrics["auc"])
    assert [int(text.get_text()) for text in confusion.texts] == judged.confusion.stack().tolist()
    assert_allclose(drawn(jaxreg.evaluate(search, table).plot()).lines[0].get_xdata(), table.y)
    with pytest.raises(ValueError, match="'roc'"):
        judged.plot(kind="predicted")
