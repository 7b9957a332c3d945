"""Threads, forks, signals, memory and the choice of instruction set."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import protoclust
from protoclust import KMeans
from protoclust._engine import isa
from protoclust._engine.threads import count_threads, make_team

X = np.random.default_rng(0).normal(size=(50_000, 4))


def inertia(_=None):
    return KMeans(20, max_iter=10, random_state=0).fit(X).inertia_


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_fit(many_threads):
    expected = inertia()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(inertia).get(60) == expected


def test_calls_from_several_threads(many_threads):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(inertia, range(8))) == {inertia()}


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_ctrl_c_stops_a_fit(many_threads, n_jobs):
    rows = np.random.default_rng(0).standard_normal((200_000, 64), np.float32)
    model = KMeans(20_000, init=rows[:20_000], algorithm="lloyd", tol=0, n_jobs=n_jobs)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(rows)
    assert not hasattr(model, "labels_")


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(("n", "d", "k"), [(50_000, 2, 1000), (400_000, 50, 4000)])
def test_bounds_stay_within_their_budget(n, d, k):
    rows = np.random.default_rng(0).random((n, d), np.float32)
    model = KMeans(k, init=rows[:k], algorithm="elkan", max_iter=1, n_jobs=2)
    assert peak_bytes(lambda: model.fit(rows)) < 128 * 2**20 + 32 * n + 16e6


def test_rows_are_not_copied():
    rows = np.random.default_rng(0).random((200_000, 64), np.float32)
    model = KMeans(4, max_iter=2, precompute_distances=False, n_jobs=2)
    assert peak_bytes(lambda: model.fit(rows).predict(rows)) < rows.nbytes / 4


def test_n_jobs(many_threads, monkeypatch):
    assert [count_threads(n) for n in (None, 1, 3, 99, -1, -2, -99)] == [5, 1, 3, 5, 5, 4, 1]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert [count_threads(n) for n in (None, 3)] == [2, 3]


def test_show_config(capsys):
    protoclust.show_config()
    assert f"instruction set: {isa.name}\n" in capsys.readouterr().out


@pytest.mark.parametrize("name", [isa.available()[0], "mmx"])
def test_the_environment_chooses_the_instruction_set(name):
    run = subprocess.run(
        [sys.executable, "-c", "import protoclust; protoclust.show_config()"],
        env=os.environ | {"PROTOCLUST_ISA": name},
        capture_output=True,
        text=True,
    )
    assert "PROTOCLUST_ISA is 'mmx'" in run.stderr or f"instruction set: {name}\n" in run.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_running_out_of_memory_raises():
    script = """
import re, resource, numpy as np
from protoclust import GaussianMixture, KMeans, metrics
X = np.random.default_rng(0).random((100_000, 20))
calls = [
    lambda: KMeans(100, max_iter=2, random_state=0, n_jobs=1).fit(X),
    lambda: KMeans(9, metric="manhattan", max_iter=2, random_state=0, n_jobs=1).fit(X),
    lambda: metrics.adjusted_rand_score(np.arange(10**6), np.arange(10**6), n_jobs=1),
]
for call in calls:
    for spare in (0, 1, 2, 4, 8, 2000):
        size = 1024 * int(re.findall(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[0])
        resource.setrlimit(resource.RLIMIT_AS, (size + spare * 2**20, -1))
        try:
            call()
            print("done")
        except MemoryError:
            print("refused")
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.split()[5::6] == ["done"] * 3
    assert "refused" in run.stdout


def test_threadpool_limits(many_threads):
    with threadpool_limits(1):
        assert (make_team(None, 1e9).size, count_threads(3)) == (1, 3)
        with threadpool_limits(2):
            assert count_threads(None) == 2
        assert count_threads(None) == 1
    with threadpool_limits(1, user_api="blas"):
        assert count_threads(None) == 5
