"""Fits with very many centres, and approximate labels."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.datasets import contexts, distinct_patches
from benchmarks.front.contestants import Super
from benchmarks.harness import OURS, Case
from benchmarks.suites import search
from benchmarks.suites.kmeans import Fit, Job, blas_environment, fitter, inertia, load
from protoclust import KMeans

approximate = partial(fitter, OURS, assignment="approximate")


def few(job: Job) -> Job:
    return Job(job.X[:20_000], job.start[:256])


def tree(job: Job) -> Fit:
    """SuperKMeans is hierarchical from 100,000 rows on."""
    return lambda turn: Super().train(job.X, len(job.start), turn)


def tenth_as_many(job: Job) -> Fit:
    return approximate(Job(job.X, job.start[::10]))


def predict(job: Job) -> Callable[[int], np.ndarray]:
    model = KMeans(len(job.start), assignment="approximate", random_state=0).fit(job.X)
    return lambda turn: model.predict(job.X)


CASES = [
    *(
        Case(
            f"{group}/contexts-16384",
            partial(load, contexts, 16_384),
            {OURS: ours, "SuperKMeans": tree},
            target,
            inertia,
            slow=True,
            shrink=few,
            environments={"SuperKMeans": blas_environment()},
        )
        for group, ours, target in [
            ("large", partial(fitter, OURS), 1.5),
            ("probed", approximate, 3),
        ]
    ),
    Case(
        "probed-predict/contexts-16384",
        partial(load, contexts, 16_384),
        {OURS: predict, "faiss": partial(search.knn, "euclidean", 1)},
        50,
        slow=True,
        shrink=few,
        environments={"faiss": blas_environment()},
    ),
    Case(
        "million/patches",
        lambda: Job(distinct_patches(), np.empty((1_000_000, 0))),
        {OURS: approximate, "k = 100,000": tenth_as_many},
        0.25,
        inertia,
        slow=True,
        shrink=few,
    ),
]
