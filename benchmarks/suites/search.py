"""The nearest centres of real embeddings, beside faiss. Quality is the first centres' inertia."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.datasets import CACHE, contexts
from benchmarks.harness import OURS, Case
from benchmarks.suites.kmeans import Job, blas_environment, inertia, shrink

Search = Callable[[int], np.ndarray]


def load(k: int) -> Job:
    """The rows, and centres that a quick fit found once for all contestants."""
    from protoclust import KMeans

    X = contexts()
    if not (cached := CACHE / f"contexts-centres-{k}.npy").exists():
        np.save(cached, KMeans(k, effort=0.25, random_state=0).fit(X).cluster_centers_)
    return Job(X, np.load(cached))


def predict(job: Job) -> Search:
    from protoclust import KMeans

    model = KMeans(len(job.start), init=job.start, max_iter=1).fit(job.start)  # No centre moves.
    return lambda turn: model.predict(job.X)


def nearest(metric: str, count: int, job: Job) -> Search:
    from protoclust import distances

    return lambda turn: distances.nearest(job.X, job.start, metric, n_nearest=count)[0][:, 0]


def knn(metric: str, count: int, job: Job) -> Search:
    import faiss

    kind = faiss.METRIC_INNER_PRODUCT if metric == "inner_product" else faiss.METRIC_L2
    return lambda turn: faiss.knn(job.X, job.start, count, kind)[1][:, 0]


CASES = [
    Case(
        f"{group}/contexts-{k}",
        partial(load, k),
        {
            OURS: predict if group == "predict" else partial(nearest, metric, count),
            "faiss": partial(knn, metric, count),
        },
        target,
        quality=lambda job, labels: inertia(job, (job.start, labels)),
        slow=k > 4096,
        shrink=shrink,
        environments={"faiss": blas_environment()},
    )
    for group, metric, count, k, target in [
        ("predict", "euclidean", 1, 4096, 6),
        ("predict", "euclidean", 1, 16_384, 18),
        ("nearest", "euclidean", 32, 1024, 2),
        ("nearest", "euclidean", 5, 4096, 6),
        ("nearest", "euclidean", 5, 16_384, 6),
        ("products", "inner_product", 5, 4096, 2),
    ]
]
