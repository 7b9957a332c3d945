"""Estimators and searches under a limit on the address space."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import re, resource, warnings, numpy as np
from protoclust import GLVQ, LVQ, GaussianMixture, KPrototypes
from protoclust.distances import MinkovDM
warnings.simplefilter("ignore")
X, y = np.random.default_rng(0).random((6000, 40)), np.arange(6000) % 3
codes = np.column_stack([X[:, 0], np.arange(6000) % 3000])
start = {"init": X, "prototype_labels": y, "max_iter": 1, "n_jobs": 1}
mixture = {"means_init": X[:300], "max_iter": 1, "n_jobs": 1}
calls = {
    "lvq": lambda: LVQ(**start).fit(X[:300], y[:300]).decision_function(X[:300]),
    "glvq": lambda: GLVQ(relevance="matrix", **start).fit(X[:300], y[:300]).transform(X[:300]),
    "mixture": lambda: GaussianMixture(300, **mixture).fit(X[:400]).predict_proba(X[:400]),
    "kprototypes": lambda: KPrototypes(
        200, categorical=[1], init=codes[:200], max_iter=1, n_jobs=1
    ).fit_transform(codes),
    "minkovdm": lambda: MinkovDM(categorical=[1]).fit_transform(codes, np.arange(6000) % 200),
}
for name, call in calls.items():
    expected = call()
    for spare in (0, 1, 2, 4, 7, 11, 16, 2000):
        size = 1024 * int(re.findall(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[0])
        resource.setrlimit(resource.RLIMIT_AS, (size + spare * 2**20, -1))
        try:
            result = call()
        except MemoryError:
            result = None
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(name, "refused" if result is None else np.array_equal(result, expected))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_call_raises_memory_error_or_gives_its_usual_result():
    # With this threshold, malloc keeps no large freed block that would escape the limit.
    env = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536", "OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True, check=True
    )
    assert set(run.stdout.splitlines()) == {
        f"{name} {outcome}"
        for name in ("lvq", "glvq", "mixture", "kprototypes", "minkovdm")
        for outcome in ("refused", "True")
    }


BLAS_SCRIPT = """
import re, resource, sys, numpy as np, scipy.linalg, sklearn.base
def leave(spare):
    size = 1024 * int(re.findall(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[0])
    resource.setrlimit(resource.RLIMIT_AS, (size + spare * 2**20, -1))
X = np.random.default_rng(0).random((12000, 128), np.float32)
leave(int(sys.argv[1]))
from protoclust import GaussianMixture, distances
from protoclust._engine.blas import serial_blas
from threadpoolctl import threadpool_info
calls = {
    "search": lambda: distances.nearest(X, X[:4000], n_jobs=1),
    "mixture": lambda: GaussianMixture(max_iter=0, means_init=X[:1]).fit(X[:500]).sample(3000),
}
for spare in (25, 200):
    for name, call in calls.items():
        leave(spare)
        try:
            call()
            print(name, spare, "done")
        except MemoryError:
            print(name, spare, "refused")
with serial_blas():
    print({each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"})
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("spare_on_import", "outcome"), [(60, "refused"), (1000, "done")])
def test_blas_never_ends_the_process(spare_on_import, outcome):
    command = [sys.executable, "-c", BLAS_SCRIPT, str(spare_on_import)]
    env = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    run = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    tight = [f"search 25 {outcome}", f"mixture 25 {outcome}"]
    assert run.stdout.splitlines() == [*tight, "search 200 done", "mixture 200 done", "{1}"]
