"""k-means beside scikit-learn, scikit-learn-intelex, faiss and SuperKMeans. Quality is inertia."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_info

from benchmarks.datasets import WORKLOADS, tf_idf
from benchmarks.harness import OURS, Case
from protoclust.comparison import scoring

ITERATIONS = 25
MODULES = {OURS: "protoclust", "scikit-learn": "sklearn.cluster", "intelex": "sklearnex.cluster"}

Fit = Callable[[int], tuple[np.ndarray, np.ndarray]]  # returns centres and labels


class Job(NamedTuple):
    X: Any
    start: np.ndarray  # distinct rows


def load(data: Callable[[], Any], k: int) -> Job:
    X = data()
    rows = X[np.random.default_rng(1).choice(X.shape[0], 4 * k, replace=False)]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    return Job(X, rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])[:k]])


def shrink(job: Job) -> Job:
    return Job(job.X[: max(5000, 2 * len(job.start))], job.start)


def inertia(job: Job, result: tuple[np.ndarray, np.ndarray]) -> float:
    """Recomputed in float64, since the peers' own figures can be far off."""
    return scoring.inertia(job.X, np.asarray(result[1]), centres=np.asarray(result[0]))


def promised_bytes(job: Job) -> float:
    """The budget for bounds, 32 bytes a row, and the outputs. Nothing is allowed for blocks."""
    n_bytes = job.X.size * job.X.dtype.itemsize
    return max(n_bytes / 2, 128 * 2**20) + 36 * job.X.shape[0] + job.start.nbytes


def fitter(module: str, job: Job, **parameters: Any) -> Fit:
    estimator = import_module(module).KMeans

    def fit(turn: int) -> tuple[np.ndarray, np.ndarray]:
        model = estimator(len(job.start), random_state=turn, **parameters).fit(job.X)
        return model.cluster_centers_, model.labels_

    return fit


def iterator(module: str, job: Job) -> Fit:
    return fitter(module, job, init=job.start, n_init=1, max_iter=ITERATIONS, tol=0)


def faiss(job: Job) -> Fit:
    import faiss

    X, start = job.X.astype(np.float32), job.start.astype(np.float32)  # outside the timing

    def fit(turn: int) -> tuple[np.ndarray, np.ndarray]:
        model = faiss.Kmeans(
            X.shape[1],
            len(start),
            niter=ITERATIONS,
            min_points_per_centroid=1,
            max_points_per_centroid=len(X),
        )
        model.train(X, init_centroids=start)
        return model.centroids, model.assign(X)[1]

    return fit


def superkmeans(job: Job) -> Fit:
    """It picks its own start, and prunes approximately."""
    from superkmeans import SuperKMeans

    X = job.X.astype(np.float32)  # outside the timing

    def fit(turn: int) -> tuple[np.ndarray, np.ndarray]:
        model = SuperKMeans(
            len(job.start),
            X.shape[1],
            iters=ITERATIONS,
            hierarchical=False,
            sampling_fraction=1.0,
            early_termination=False,
            max_points_per_cluster=len(X),
        )
        centres = model.train(X)
        return centres, model.assign_training_points(X, centres)

    return fit


def predictor(module: str, n_rows: int | None, job: Job) -> Callable[[int], np.ndarray]:
    model = import_module(module).KMeans(len(job.start), init=job.start, n_init=1, max_iter=1)
    model.fit(job.X)
    X = job.X[:n_rows]
    return lambda turn: model.predict(X)


def blas_environment() -> dict[str, str]:
    """Makes faiss's own OpenBLAS, which can miss the processor, use the kernel NumPy's found."""
    found = [library["architecture"] for library in threadpool_info() if "architecture" in library]
    return {"OPENBLAS_CORETYPE": found[0]} if found else {}


def each(contestant: Callable[..., Any], names: Any, *arguments: Any) -> dict[str, Any]:
    return {name: partial(contestant, MODULES[name], *arguments) for name in names}


def fit_case(name: str, data: Any, k: int, contestants: Any, target: float, isa: str = "") -> Case:
    return Case(
        name,
        partial(load, data, k),
        contestants,
        target,
        quality=inertia,
        slow=bool(isa),  # Without AVX-512 these rows repeat the others.
        shrink=shrink,
        environments={
            "faiss": blas_environment(),
            OURS: {"PROTOCLUST_ISA": isa},
            "one thread": {"OMP_NUM_THREADS": "1"},
        },
        memory_limit=promised_bytes,
    )


ALL = each(iterator, MODULES) | {"faiss": faiss, "SuperKMeans": superkmeans}
THREADS = {OURS: ALL[OURS], "one thread": ALL[OURS]}
PAIR = [OURS, "scikit-learn"]
PATCHES = partial(load, *WORKLOADS["patches"])

CASES = [
    *(fit_case(f"lloyd/{name}", *shape, ALL, 3) for name, shape in WORKLOADS.items()),
    *(fit_case(f"avx2/{name}", *shape, ALL, 1.5, "avx2") for name, shape in WORKLOADS.items()),
    *(fit_case(f"threads/{name}", *shape, THREADS, 1.8) for name, shape in WORKLOADS.items()),
    fit_case("sparse/lloyd", tf_idf, 100, each(iterator, PAIR), 3),
    fit_case("sparse/default", tf_idf, 100, each(fitter, PAIR), 3),
    Case("predict/all", PATCHES, each(predictor, PAIR, None), 2.5, calls=5),
    Case("predict/one", PATCHES, each(predictor, PAIR, 1), 10, calls=2000),
]
MEAN_TARGETS = {"lloyd": 6}
