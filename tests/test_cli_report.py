"""The report, in a real browser."""

import io
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import jaxreg
from tests.cli_support import homes, succeed, workspace  # noqa: F401

MARKUP = "</text><script>alert(1)</script>"
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if (program := next(found, None)) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=BROWSER_FLAGS)


@pytest.fixture
def report(browser):
    """Fit and open the report, which must ask for nothing but itself and raise no complaint."""
    page, requests, complaints = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", complaints.append)
    page.on("dialog", lambda dialog: (complaints.append(dialog), dialog.dismiss()))

    def fit(table, *options):
        table.to_csv("my data.csv", index=False)
        succeed("fit", Path("my data.csv").absolute(), *options, "--out", "out")
        page.goto(Path("out/report.html").absolute().as_uri())
        return page

    yield fit
    assert (requests, complaints) == ([page.url], [])
    page.close()


def cells(page, table):
    rows = page.locator(f"#{table} tbody tr").all_inner_texts()
    return {name: [float(v) for v in values] for name, *values in (r.split("\t") for r in rows)}


def test_a_report_on_classes_has_the_librarys_numbers_and_can_be_reproduced(report):
    table = homes().dropna()
    table = table.assign(price=np.where(table["price"] > 350, "dear", "cheap"))
    page = report(table, "--target", "price", "--l1-ratio", "0.5,1", "--drop", "garden")
    options = {"family": "binomial", "l1_ratio": [0.5, 1], "keep": True}
    expected = jaxreg.cv(table.drop(columns="garden"), "price", **options)
    held_out = jaxreg.evaluate(expected)
    assert list(cells(page, "confusion").values()) == held_out.confusion.to_numpy().tolist()
    metrics = np.ravel(list(cells(page, "metrics").values()))
    assert metrics == pytest.approx(list(held_out.metrics.values()), rel=1e-3)
    shown = {name: both[0] for name, both in cells(page, "coefficient-table").items() if both[0]}
    coef = expected.best.to_frame()["coef"]
    assert shown == pytest.approx(coef[coef != 0].to_dict(), rel=1e-3)
    assert "The class that is modelled is 'dear'" in page.inner_text("body")
    for figure in ("held_out", "curve", "grid", "path"):
        assert page.locator(f"#{figure}-figure svg").bounding_box()["height"] > 200
    assert re.search("(?i)false positive", page.locator("#held_out-figure svg").text_content())
    assert str(Path.cwd()) not in page.content()
    succeed(*shlex.split(page.inner_text("#command"))[1:])
    assert Path("results/report.html").read_bytes() == Path("out/report.html").read_bytes()


def test_names_stay_text_and_fit_the_page(report):
    table = homes().rename(columns={"area": "면적", "tax": "세금", "price": "<b>$y$</b>"})
    table = table.assign(town=table["town"].replace("Ulm", "<img src=x>"))
    page = report(table.rename(columns={"garden": MARKUP}), "--target", "<b>$y$</b>")
    assert page.locator("script, img, b").count() == 0
    assert page.inner_text("h1") == "A model of <b>$y$</b>"
    assert MARKUP in page.inner_text("body")
    labels = page.locator("#path-figure text")
    assert {"면적", "세금", "town[<img src=x>]"} <= set(labels.all_text_contents())
    frame = page.locator("#path-figure svg").bounding_box()
    box = labels.filter(has_text="면적").bounding_box()
    assert box["x"] + box["width"] <= frame["x"] + frame["width"] + 1
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def has_korean_font():
    if shutil.which("fc-list") is None:
        return False
    return bool(subprocess.run(["fc-list", ":lang=ko"], capture_output=True, check=True).stdout)


@pytest.mark.skipif(
    not os.environ.get("JAXREG_REQUIRE_FONT") and not has_korean_font(),
    reason="needs a Korean font that fc-list finds, such as Debian's fonts-noto-cjk",
)
def test_korean_labels_are_drawn_with_glyphs(report):
    table = homes().rename(columns={"area": "면적"})
    page = report(table, "--target", "price")
    label = page.locator("#path-figure text").filter(has_text="면적").element_handle()
    before = np.asarray(Image.open(io.BytesIO(label.screenshot())))
    # Without glyphs, any two syllables are drawn as the same two boxes.
    label.evaluate("text => text.textContent = '세금'")
    assert not np.array_equal(before, np.asarray(Image.open(io.BytesIO(label.screenshot()))))
