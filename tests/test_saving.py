"""`save` and `load`."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

import jaxreg

SAVED = Path(__file__).parent / "saved"
EXPECTED = json.loads((SAVED / "expected.json").read_text())
NEW_ROWS = pd.DataFrame(EXPECTED["rows"])
FORMULA = "log(y + 10) ~ poly(x, 2) * C(colour, contr.sum) + bs(x, df=4) + scale(x):size + flag"


def contents(value):
    """Turn a result into nested plain values, with each array's type."""
    if dataclasses.is_dataclass(value):
        return {name: contents(part) for name, part in vars(value).items() if name != "family"}
    if isinstance(value, tuple):
        return list(map(contents, value))
    return (value.tolist(), value.dtype.name) if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_every_released_file_opens_whole(name):
    result, expected = jaxreg.load(SAVED / name), EXPECTED["files"][name]
    assert type(result).__name__ == expected["type"]
    assert_allclose(
        result.to_frame().select_dtypes("number"), np.array(expected["frame"], float), rtol=1e-12
    )
    assert_equal(result.feature_names, expected["feature_names"])
    if "predictions" in expected:
        assert_allclose(result.predict(NEW_ROWS), expected["predictions"], rtol=1e-10)
    if "labels" in expected:
        assert result.classify(NEW_ROWS).tolist() == expected["labels"]


@pytest.mark.parametrize(
    "make",
    [
        lambda table: jaxreg.fit(FORMULA, table, 0.01),
        lambda table: jaxreg.fit(table, "flag", 0.01, family="binomial", positive_class=False),
        lambda table: jaxreg.path(table, "size", 5, family="binomial", offset="x", dtype="float32"),
        lambda table: jaxreg.cv(
            table, "y", 5, [(np.arange(70), np.arange(70, 100))], l1_ratio=[0, 1]
        ),
        lambda table: jaxreg.cv(table, ["y", "x"], 5, 3, l1_ratio=[0, 1]),
        lambda table: jaxreg.stability(table, "y", 5, 4),
    ],
)
def test_what_is_loaded_is_what_was_saved(table, tmp_path, make):
    result = make(table.rename(columns={"colour": "색"}).assign(colour=table["colour"]))
    result.save(tmp_path / "result.json")
    json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)  # strict JSON
    loaded = jaxreg.load(str(tmp_path / "result.json"))
    assert_equal(contents(loaded), contents(result))
    assert (type(loaded), str(loaded)) == (type(result), str(result))


def test_a_new_process_predicts_the_same_for_one_row_as_for_many(table, tmp_path):
    result = jaxreg.cv(FORMULA, table, 10, 3, l1_ratio=0)
    result.save(tmp_path / "model.json")
    table.drop(columns="y").to_csv(tmp_path / "new.csv", index=False)
    program = """
import sys, jaxreg, pandas
model, new = jaxreg.load(sys.argv[1] + "/model.json"), pandas.read_csv(sys.argv[1] + "/new.csv")
print(*model.predict(new), *(model.predict(new.iloc[[row]])[0] for row in range(len(new))))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path])
    assert_allclose(np.array(printed.split(), float), np.tile(result.predict(table), 2), rtol=1e-12)


def test_a_save_that_fails_or_is_refused_loses_nothing(xy, tmp_path, monkeypatch):
    file, model = tmp_path / "model.json", jaxreg.fit(*xy, 0.1)
    file.write_text("earlier")
    dates = np.array(["2020", "2021"], "datetime64[ns]")[(xy[1] > 0) * 1]
    own = dataclasses.replace(model.schema, family=jaxreg.Family(abs, name="gaussian"))
    for result, message in [
        (dataclasses.replace(model, schema=own), "function of your own"),
        (jaxreg.fit(xy[0], dates, 0.1, family="binomial"), "its class"),
    ]:
        with pytest.raises(ValueError, match=f"cannot be saved: .*{message}"):
            result.save(file)
    with pytest.raises(FileNotFoundError, match=r"directory .* does not exist"):
        model.save(tmp_path / "absent" / "model.json")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(file)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_saving_keeps_a_link_and_private_permissions(xy, tmp_path):
    (real := tmp_path / "real.json").touch(0o600)
    (link := tmp_path / "link.json").symlink_to(real)
    jaxreg.fit(*xy, 0.1).save(link)
    assert link.is_symlink()
    assert (jaxreg.load(real).lam, real.stat().st_mode & 0o777) == (0.1, 0o600)


TEXT = (SAVED / "v1" / "model.json").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT[:-20], "cut short"),
        ("", "cut short"),
        ("\x80\x04pickle", "not a jaxreg JSON file"),
        ("[" * 100_000, "not a jaxreg JSON file"),
        ('{"coef": [1]}', "not a saved jaxreg result"),
        (TEXT.replace('"version":1', '"version":2'), "newer .* Upgrade"),
        (TEXT.replace('"coef"', '"other"'), "damaged: the entry 'coef' is missing"),
        (TEXT.replace('"feature_names":[', '"feature_names":["extra",'), "damaged"),
    ],
    ids=range(8),
)
def test_a_cut_foreign_or_newer_file_is_named(tmp_path, content, message):
    (file := tmp_path / "file.json").write_text(content, "latin-1")
    with pytest.raises(ValueError, match=f"file.json.*{message}"):
        jaxreg.load(file)


@pytest.mark.parametrize(
    "code",
    [
        "open({!r}, 'w')",
        "np.save({!r}, x)",
        "x.to_csv({!r})",
        "C(x, __import__('os').mkdir({!r}))",
        "I([open({!r}, 'w') for _ in x])",
    ],
)
def test_no_code_in_a_file_is_run(tmp_path, code):
    document = json.loads(TEXT)
    factor = {"text": code.format(str(tmp_path / "mark")), "is_column": False, "states": []}
    document["schema"]["coding"]["factors"][0] |= factor
    (file := tmp_path / "file.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="do not support"):
        jaxreg.load(file)
    assert list(tmp_path.iterdir()) == [file]


@settings(max_examples=300)
@given(data=st.data())
def test_any_damaged_entry_gives_a_value_error_or_a_usable_result(tmp_path_factory, data):
    document = json.loads((SAVED / "v1" / "cv.json").read_text())
    node, key = document, data.draw(st.sampled_from(["schema", "result"]))
    while isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 5)):
        node = node[key]
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    node[key] = data.draw(st.sampled_from([None, -1, 10**30, 0.5, "x", [], {}, [[1]], True]))
    (file := tmp_path_factory.getbasetemp() / "damaged.json").write_text(json.dumps(document))
    try:
        predictions = jaxreg.load(file).predict(NEW_ROWS)
    except ValueError:
        return
    assert np.isfinite(predictions).all()
