"""The LVQ estimator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from protoclust._engine.parameters import (
    RandomStateLike,
    check_choice,
    check_integer,
    check_number,
    check_verbose,
)
from protoclust._engine.support import Support
from protoclust.lvq.base import PrototypeClassifier, check_rate
from protoclust.lvq.online import OnlineTraining


class LVQ(PrototypeClassifier):
    """Kohonen's learning vector quantization: labelled prototypes, trained a row at a time.

    Parameters
    ----------
    prototypes_per_class : int, sequence of int or dict, default=1
        One count for all classes, a count for each in sorted order, or counts by label. A class
        gets no more prototypes than it has distinct rows.
    rule : {"lvq1", "olvq1", "lvq2.1", "lvq3"}, default="lvq1"
        "lvq1" moves the nearest prototype towards a row of its class, and away from any other.
        "olvq1" does so at a rate that each prototype adapts. "lvq2.1" moves the nearest two, if
        just one has the row's class and the row lies in the `window` between them. "lvq3" also
        attracts both, if both have its class.
    init : {"k-means", "random"} or array-like of shape (n_prototypes, n_features)
        The centres of `KMeans` within each class (the default), random rows of each class, or
        the prototypes themselves, which take the place of `prototypes_per_class`.
    prototype_labels : array-like of shape (n_prototypes,), optional
        The class of each row of an array `init`.
    learning_rate : "auto" or float, default="auto"
        The part of the way to a row that a prototype first moves, up to 1. A number runs the
        plain rule. "auto" suits the rate to the data, halves it after a harmful pass, and keeps
        the prototypes that had the least training error.
    schedule : {"linear", "constant"}, default="linear"
        Whether the rate falls to 0 over a fit. "olvq1" and `partial_fit` ignore it.
    max_iter : int, default=30
        How many passes to make over the rows. With 0, the fit is the start.
    shuffle : bool, default=True
        Whether each pass takes the rows in a new random order.
    window : float, default=0.3
        A row is in the window if the ratio of its two distances exceeds
        (1 - window) / (1 + window).
    epsilon : float, default=0.1
        The factor on the rate at which "lvq3" attracts two prototypes.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
        What decides the nearest prototype. Cosine trains on rows and prototypes of length 1.
    n_jobs : int, optional
        Threads for all but the online updates: by default every core. It never changes a result.
    random_state : int, RandomState or Generator, optional
        Seeds the start and the shuffling.
    verbose : int, default=0
        Whether to show progress on stderr.

    Attributes
    ----------
    prototypes_ : ndarray of shape (n_prototypes, n_features)
    prototype_labels_ : ndarray of shape (n_prototypes,)
    classes_ : ndarray of shape (n_classes,)
    n_iter_ : int
        The passes made, counting one for each `partial_fit`.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had string column names.

    Notes
    -----
    A row's `sample_weight` multiplies its step, up to a step of 1.

    Examples
    --------
    >>> from protoclust import LVQ
    >>> rows, kinds = [[0], [1], [5], [6], [10], [11]], list("aabbaa")
    >>> model = LVQ({"a": 2, "b": 1}, random_state=0).fit(rows, kinds)
    >>> model.predict([[2], [7], [9]]).tolist()
    ['a', 'b', 'a']
    """

    supports = Support(("euclidean", "manhattan", "cosine"))

    def __init__(
        self,
        prototypes_per_class: Any = 1,
        *,
        rule: str = "lvq1",
        init: Any = "k-means",
        prototype_labels: Any = None,
        learning_rate: float | str = "auto",
        schedule: str = "linear",
        max_iter: int = 30,
        shuffle: bool = True,
        window: float = 0.3,
        epsilon: float = 0.1,
        metric: str = "euclidean",
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.prototypes_per_class = prototypes_per_class
        self.rule = rule
        self.init = init
        self.prototype_labels = prototype_labels
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.window = window
        self.epsilon = epsilon
        self.metric = metric
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _make_solver(self) -> Callable[..., dict[str, Any]]:
        rule = check_choice("rule", self.rule, ("lvq1", "olvq1", "lvq2.1", "lvq3"))
        schedule = check_choice("schedule", self.schedule, ("linear", "constant"))
        is_automatic = isinstance(self.learning_rate, str) and self.learning_rate == "auto"
        return OnlineTraining(
            rule=rule,
            learning_rate=None if is_automatic else check_rate(self.learning_rate),
            decays=schedule == "linear" and rule != "olvq1",
            max_iter=check_integer("max_iter", self.max_iter, 0),
            shuffle=check_choice("shuffle", self.shuffle, (True, False)),
            window=check_number("window", self.window, 0, 1),
            epsilon=check_number("epsilon", self.epsilon, 0, 1),
            metric=self._metric(),
            verbose=check_verbose(self.verbose),
        ).train

    def _metric(self) -> str:
        return str(check_choice("metric", self.metric, self.supports.metrics))
