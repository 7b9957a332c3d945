"""Many small fits, rows beyond memory, Dask, and building a vector index. Quality is inertia."""

import resource
import tempfile
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.datasets import blobs, tokens
from benchmarks.harness import OURS, Case, status_bytes
from benchmarks.suites.kmeans import Fit, Job, blas_environment, fitter, inertia, load, shrink


def small_sets() -> np.ndarray:
    return blobs(200_000, 16, 8).reshape(1000, 200, 16)


def together(sets: np.ndarray) -> Callable[[int], list[Any]]:
    from protoclust import KMeans, fit_many

    return lambda turn: fit_many(KMeans(8, refine=False, random_state=turn), sets)


def one_by_one(sets: np.ndarray) -> Callable[[int], list[Any]]:
    from sklearn.cluster import KMeans

    return lambda turn: [KMeans(8, random_state=turn).fit(X) for X in sets]


def many_rows(n_rows: int) -> np.ndarray:
    return blobs(n_rows, 32).astype(np.float32)


@cache
def client() -> Any:
    from distributed import Client

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = Client(n_workers=2, silence_logs=50, **options)
    Finalize(None, workers.shutdown, exitpriority=1)  # before this process reaps its children
    return workers


def on_workers(module: str, job: Job) -> Fit:
    """25 iterations on rows that two local workers already hold, and the labels fetched."""
    import dask.array as da
    from distributed import wait

    parts = np.array_split(job.X, 10)
    held = zip(client().scatter(parts, hash=False), parts, strict=True)
    X = da.concatenate([da.from_delayed(at, part.shape, part.dtype) for at, part in held]).persist()
    wait(X)
    estimator = import_module(module).KMeans

    def fit(turn: int) -> tuple[np.ndarray, np.ndarray]:
        model = estimator(len(job.start), init=job.start, max_iter=25, tol=0).fit(X)
        return model.cluster_centers_, model.labels_.compute()

    return fit


def in_memory(job: Job) -> Fit:
    return fitter(OURS, job, init=job.start, max_iter=25, tol=0)


def sorted_map(n_rows: int) -> np.ndarray:
    """A read-only memory map of 96 float32 columns, sorted by cluster."""
    folder = tempfile.TemporaryDirectory()
    Finalize(None, folder.cleanup, exitpriority=1)
    path, rng = Path(folder.name, "rows"), np.random.default_rng(0)
    noise = rng.standard_normal((n_rows // 64, 96), np.float32)
    with path.open("wb") as file:
        for centre in rng.standard_normal((64, 96), np.float32):
            (noise + centre).tofile(file)
    return np.memmap(path, np.float32, "r").reshape(-1, 96)


def capped(X: np.ndarray) -> Callable[[int], float]:
    """The default fit, with the process's own memory held to 1 GiB above idle."""
    from protoclust import KMeans

    resource.setrlimit(
        resource.RLIMIT_DATA, (status_bytes("VmData") + 2**30, resource.RLIM_INFINITY)
    )
    return lambda turn: KMeans(64, random_state=turn).fit(X).inertia_ / len(X)


def embeddings() -> np.ndarray:
    """200,000 x 768: pairs of related word embeddings, side by side, with a little noise."""
    words, rng = tokens(), np.random.default_rng(0)
    first = rng.integers(len(words), size=200_000)
    X = np.hstack([words[first], words[(first + rng.integers(8, size=len(first))) % len(words)]])
    return X + 0.02 * rng.standard_normal(X.shape, np.float32)


def faiss_defaults(job: Job) -> Fit:
    import faiss

    def fit(turn: int) -> tuple[np.ndarray, np.ndarray]:
        model = faiss.Kmeans(job.X.shape[1], len(job.start), seed=turn)
        model.train(job.X)
        return model.centroids, model.assign(job.X)[1]

    return fit


def superkmeans_with(job: Job, **options: Any) -> Fit:
    from superkmeans import SuperKMeans

    def fit(turn: int) -> tuple[np.ndarray, np.ndarray]:
        model = SuperKMeans(len(job.start), job.X.shape[1], seed=turn, **options)
        centres = model.train(job.X)
        return centres, model.assign_training_points(job.X, centres)

    return fit


def few_iterations(max_iter: int, job: Job) -> Fit:
    """From random rows, as the peers start. Four iterations reach SuperKMeans's inertia."""
    return fitter(OURS, job, init="random", n_init=1, refine=False, max_iter=max_iter)


INDEXERS = {
    OURS: partial(few_iterations, 4),
    **{f"{OURS}, {count} iterations": partial(few_iterations, count) for count in (10, 25, 300)},
    f"{OURS}, defaults": partial(fitter, OURS),
    "faiss": faiss_defaults,
    "SuperKMeans": superkmeans_with,
    "SuperKMeans, flat": partial(superkmeans_with, hierarchical=False),
    "SuperKMeans, 8 bits": partial(superkmeans_with, quantizer="sq8"),
}
WORKERS = {
    OURS: partial(on_workers, OURS),
    f"{OURS}, in memory": in_memory,
    "dask-ml": partial(on_workers, "dask_ml.cluster"),
}

CASES = [
    Case(
        "fit_many/small",
        small_sets,
        {OURS: together, "scikit-learn": one_by_one},
        20,
        quality=lambda sets, models: sum(model.inertia_ for model in models),
    ),
    *(
        Case(
            f"dask/{n}",
            partial(load, partial(many_rows, n), 100),
            WORKERS,
            5,
            inertia,
            shrink=shrink,
        )
        for n in (500_000, 5_000_000)
    ),
    *(
        Case(
            f"mapped/{name}",
            partial(sorted_map, int(gibibytes * 2**30) // 384),
            {OURS: capped},
            1,
            quality=lambda X, per_row: per_row,
            slow=True,
            shrink=lambda X: X[::1000].copy(),
        )
        for name, gibibytes in (("0.4GiB", 0.4), ("4GiB", 4))
    ),
    Case(
        "vectors/768",
        partial(load, embeddings, 4096),
        INDEXERS,
        1,
        inertia,
        slow=True,
        shrink=lambda job: Job(job.X[:3000], job.start[:64]),
        environments={"faiss": blas_environment()},
    ),
]
