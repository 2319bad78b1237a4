"""Cross-validate rows that are spread over several processes.

Start it once for each process: python several_hosts.py ADDRESS:PORT PROCESSES NUMBER. The address
is that of process 0, and 127.0.0.1 tries it on one machine.
"""

import sys

import jax
import numpy as np

import jaxreg

address, count, number = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
jax.distributed.initialize(
    address, count, number, coordinator_bind_address=address, heartbeat_timeout_seconds=20
)

# Each process would read its own part of the data here. The parts need not be equally long.
rng = np.random.default_rng(number)
X = rng.normal(size=(1000 * (number + 1), 10))
y = X[:, 0] - 2 * X[:, 1] + rng.normal(size=len(X))

result = jaxreg.cv(X, y, devices=jax.devices())
if jax.process_index() == 0:
    print(result)
