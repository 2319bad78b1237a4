"""Two processes of `jax.distributed` on this machine."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg

ROOT = Path(__file__).parents[1]
DATA = """
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
table = pd.DataFrame(rng.normal(size=(500, 4)), columns=[*"abcd"])
table["y"] = table.a - table.b + rng.normal(size=500)
table["label"] = np.where(table.y > 0, "up", "down")
table["w"], table["site"] = rng.integers(0, 3, 500), np.arange(500) // 9
table.loc[[3, 400], "c"] = np.nan
def fits(rows, **own):
    own |= {"weights": "w", "missing": "drop", "tol": 1e-9}
    yield jaxreg.cv("y ~ a + b + c + d", rows, 12, 3, groups="site", **own)
    folds = rows.site.to_numpy() % 3
    yield jaxreg.cv("label ~ a * c", rows, 12, folds, "auc", family="binomial", **own)
"""
START = """
import json, os, sys, jax, jaxreg
address, number = sys.argv[1], int(sys.argv[3])
jax.config.update("jax_num_cpu_devices", 1)
jax.distributed.initialize(
    address, 2, number, coordinator_bind_address=address, heartbeat_timeout_seconds=10
)
devices = jax.devices()
"""


def launch(*program):
    """Return each process's exit status, output and errors."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment}
    processes = [
        subprocess.Popen([sys.executable, *program, address, "2", number], **pipes)
        for number in "01"
    ]
    try:
        outputs = [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, *own) for process, own in zip(processes, outputs, strict=True)]


@pytest.fixture(scope="module")
def reports():
    program = """
rows = table[:130] if number == 0 else table[130:]
found = fits(rows, devices=devices)
found = [[own.mean.tolist(), own.path.coef.tolist(), own.n_dropped] for own in found]
rows, faults = rows.dropna(), []
X = rows[[*"abcd"]]
for own in (
    {"X": X.rename(columns={"d": "de"[number]})},
    {"lam": 0.1 + number},
    {"standardize": number == 0},
    {"weights": rows.w if number else None},
    {"X": X.assign(b=np.inf) if number else X},
    {"y": rows.y[number:]},
    {"lam": 0.1 - number},
    {"y": rows[["y", "w"][:: 1 - 2 * number]]},
    {"y": np.ma.masked_greater(rows.y, 2 if number else 99)},
    {"family": jaxreg.Family(lambda y, eta: (1 + number) * (y - eta) ** 2)},
):
    try:
        jaxreg.fit(**{"X": X, "y": rows.y, "lam": 0.1, "devices": devices} | own)
    except ValueError as error:
        faults.append(str(error))
print(json.dumps([found, faults]))
"""
    results = launch("-c", START + DATA + program)
    assert [status for status, *_ in results] == [0, 0], results
    return [json.loads(output.splitlines()[-1]) for _, output, _ in results]


def test_unequal_shares_give_the_result_of_all_rows(reports):
    names = {"jaxreg": jaxreg}
    exec(DATA, names)
    assert reports[0][0] == reports[1][0]
    for (mean, coef, dropped), own in zip(
        reports[0][0], names["fits"](names["table"]), strict=True
    ):
        assert_allclose(mean, own.mean, rtol=1e-7)
        assert_allclose(coef, own.path.coef, atol=1e-7)
        assert dropped == 2


def test_every_process_hears_of_a_disagreement_or_a_fault(reports):
    causes = [
        "on the columns",
        "on lam",
        "on standardize",
        "weights=",
        "infinite",
        "lengths differ",
        "on lam",
        "the targets",
        "missing value",
        "family's loss",
    ]
    for _, faults in reports:
        assert [cause in fault for cause, fault in zip(causes, faults, strict=True)] == [True] * 10
    assert reports[0][1][4].startswith("Process 1 failed")


def test_a_dead_process_ends_the_other():
    program = """
from jaxreg.drivers import path_solver
if number:
    path_solver.run_iteration = lambda *_: os._exit(9)
list(fits(table, devices=devices))
print("finished")
"""
    (status, output, errors), (killed, *_) = launch("-c", START + DATA + program)
    assert (killed, status != 0, "finished" in output) == (9, True, False)
    assert "stopped sending heartbeats" in errors or "Connection" in errors


def test_the_example():
    (status, output, errors), (other, *_) = launch(str(ROOT / "examples" / "several_hosts.py"))
    assert status == other == 0, errors
    assert "3,000 rows" in output
    assert np.isclose(float(output.split("x1")[1].split()[0]), -2, atol=0.1)
