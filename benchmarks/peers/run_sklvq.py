"""Runs sklvq, in an environment of its own. It takes no given start.

Arguments: a table of rows with their classes last, the estimator, the solver, prototypes a class.
For each seed read, trains and prints the prototypes, and any map, on one line, row by row.
"""

import sys

import numpy as np
import sklvq

table, estimator, solver, count = sys.argv[1:]
rows = np.loadtxt(table)
print("ready", flush=True)
for seed in sys.stdin:
    model = getattr(sklvq, estimator)(
        prototype_n_per_class=int(count), solver_type=solver, random_state=int(seed)
    ).fit(rows[:, :-1], rows[:, -1].astype(int))
    print(*model.prototypes_.ravel(), *np.ravel(getattr(model, "omega_", [])), flush=True)
