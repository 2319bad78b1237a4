"""`fit --out` replaces and deletes only the files that jaxreg wrote."""

from pathlib import Path

import pytest

import jaxreg
from tests.cli_support import homes, refuse, succeed, workspace  # noqa: F401

FIT = ("fit", "homes.csv", "--target", "price", "--out", "out")


@pytest.fixture(autouse=True)
def output_directory(workspace):  # noqa: F811
    homes().to_csv("homes.csv", index=False)
    Path("out").mkdir()


def read_outputs():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("report.html", b"<h1>Quarterly figures</h1>"),
        ("model.json", b'{"layers": 3}'),
        ("model.json", b"\xff\x00"),
        ("coefficients.csv", b"feature,coef\narea,2\n"),
        ("cv.csv", b"year,employer\n2020,Acme\n"),
    ],
)
def test_unrelated_file_is_not_replaced(name, content):
    Path("out", name).write_bytes(content)
    assert f"{name}', which jaxreg did not write" in refuse(*FIT)
    assert read_outputs() == {name: content}


def test_unrelated_report_is_not_deleted():
    Path("out/report.html").write_text("quarterly figures")
    for _ in range(2):
        succeed(*FIT, "--no-report")
        assert Path("out/report.html").read_text() == "quarterly figures"


@pytest.mark.parametrize("target", ["price", "town"])
def test_previous_outputs_are_replaced_unless_edited(target):
    arguments = ("fit", "homes.csv", "--target", target, "--out", "out", "--no-report")
    for _ in range(2):
        succeed(*arguments)
    with Path("out/coefficients.csv").open("a") as stream:
        stream.write("my note,\n")
    expected = read_outputs()
    assert "coefficients.csv" in refuse(*arguments)
    assert read_outputs() == expected


def test_symbolic_link_is_not_replaced():
    Path("out/cv.csv").symlink_to("absent.csv")
    assert "cv.csv" in refuse(*FIT)
    assert Path("out/cv.csv").is_symlink()


def test_file_created_during_the_fit_is_not_replaced(monkeypatch):
    cross_validate = jaxreg.cv

    def create_file_and_cross_validate(*args, **kwargs):
        Path("out/cv.csv").write_text("notes")
        return cross_validate(*args, **kwargs)

    monkeypatch.setattr(jaxreg, "cv", create_file_and_cross_validate)
    assert "cv.csv" in refuse(*FIT, "--no-report")
    assert read_outputs() == {"cv.csv": b"notes"}
