import datetime
from decimal import Decimal

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxreg.runtime import hosts
from jaxreg.runtime.messages import decode_message, encode_message


@pytest.mark.parametrize(
    "value",
    [
        {"a": (1, 2.5, None, True), 3: ["é\n", b"\xff", float("inf"), 2**70]},
        (np.arange(6, dtype=np.int8).reshape(2, 3).T, np.float32(0.1), np.empty((0, 3))),
        [np.array(["a", "bc"]), np.array(["2020-01-01"], "datetime64[D]"), np.str_("a")],
        np.array([["a", 1], [None, Decimal("0.10")]], object),
        np.fromiter([(1, "a"), (2, "b")], object),
        np.ma.masked_greater([1.0, 2.0], 1, copy=True),
        [datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)],
    ],
)
def test_message_round_trip(value):
    assert repr(decode_message(encode_message(value))) == repr(value)


def test_unsupported_values_are_rejected():
    with pytest.raises(ValueError, match="type range cannot be sent"):
        encode_message([range(2)])
    with pytest.raises(ValueError, match="unknown element"):
        decode_message(b'["text", "unknown", ""]\n')


def test_single_process_gathers_its_own_value():
    assert not hosts.spans_processes(jax.devices())
    array = hosts.DistributedArray(np.arange(3000.0).reshape(1000, 3), (1000,))
    assert (array.shape, array.size, array.local_rows) == ((1000, 3), 3000, slice(0, 1000))
    assert_array_equal(array[np.arange(0, 1000, 2)], array.local[::2])
    with pytest.raises(ZeroDivisionError):
        hosts.gather_from_processes("a quotient", lambda: 1 / 0)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"subject": "the settings", "error": "bad y"}, "Process 1 failed: bad y"),
        ({"subject": "X", "value": 0}, "this one is at the settings, and process 1 at X"),
        ({"subject": "the settings", "value": {"lam": "2"}}, "on lam: process 0 has 1, .* has 2"),
        ({"subject": "the settings", "value": {}}, "process 1 has none"),
    ],
)
def test_disagreement_with_another_process(monkeypatch, message, expected):
    monkeypatch.setattr(hosts, "_gather_bytes", lambda local: [local, encode_message(message)])
    with pytest.raises(ValueError, match=expected):
        hosts.check_processes_agree({"lam": 1})
