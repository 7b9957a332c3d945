"""The KPrototypes estimator."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from protoclust._engine.categories import UNSEEN, Table
from protoclust._engine.parameters import (
    RandomStateLike,
    check_integer,
    check_number,
    check_verbose,
    draw_seed,
)
from protoclust._engine.validation import (
    FloatArray,
    Weights,
    check_columns,
    check_weights,
    record_features,
)
from protoclust.kmeans.base import MOST_CLUSTERS, check_enough_rows, warn_if_empty
from protoclust.kmeans.local import LocalProblem
from protoclust.kmeans.problem import Settings
from protoclust.kmeans.solver import make_plan, solve


class KPrototypes(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Clustering of tables with numeric and categorical columns; k-modes if none is numeric.

    A row's cost is its squared distance to the centre over the numeric columns, plus `gamma` for
    each category that differs. A missing number counts as its column's mean. A missing or unseen
    category counts as half a mismatch with every centre, and so has no say in the label.

    Parameters
    ----------
    n_clusters : int, default=8
    categorical : "auto", None or list, default="auto"
        The categorical columns, by name, position or mask. "auto" takes those that hold text,
        booleans or pandas categories.
    gamma : "auto" or float, default="auto"
        "auto" is the numeric columns' mean variance over the categorical ones' mean Gini impurity,
        which gives both kinds the same spread. Numeric columns are not rescaled.
    init : "k-means++", "random" or table, default="k-means++"
    n_init, max_iter, tol, refine, n_jobs, random_state, verbose
        As for `KMeans`.

    Attributes
    ----------
    cluster_centers_ : ndarray of objects, of shape (n_clusters, n_features)
        Means and modes, in the table's own values and column order.
    labels_, inertia_, n_iter_
        As for `KMeans`.
    gamma_ : float
    is_categorical_ : ndarray of bool
    categories_ : list of list
        The values of each categorical column.

    Examples
    --------
    >>> from protoclust import KPrototypes
    >>> rows = [[1.0, "red"], [2.0, "red"], [8.0, "blue"], [9.0, None]]
    >>> model = KPrototypes(2, init=rows[::2]).fit(rows)
    >>> model.cluster_centers_.tolist()
    [[1.5, 'red'], [8.5, 'blue']]
    >>> model.predict([[7.0, "green"]]).tolist()
    [1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        categorical: Any = "auto",
        gamma: float | str = "auto",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        refine: bool | str = "auto",
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.categorical = categorical
        self.gamma = gamma
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.refine = refine
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, a DataFrame, an array or a list of rows. `y` is ignored."""
        k = check_integer("n_clusters", self.n_clusters, 1, MOST_CLUSTERS)
        gamma = None if self.gamma == "auto" else check_number("gamma", self.gamma, 1e-250)
        table = Table(X)
        check_enough_rows(table.shape[0], k)
        weights = check_weights(sample_weight, table.shape[0])
        space, rows = _Space.learn(table, self.categorical, gamma, weights)
        settings = Settings(
            k,
            n_jobs=self.n_jobs,
            max_iter=check_integer("max_iter", self.max_iter, 1, 2**62),
            tol=check_number("tol", self.tol, 0),
            verbose=check_verbose(self.verbose),
            one_hot=(space.starts, space.hot),
        )
        init = self.init if isinstance(self.init, str) else space.centres(self.init, "init")
        problem = LocalProblem(rows, weights, settings)
        solution = solve(
            problem, make_plan(init, self.n_init, self.refine), draw_seed(self.random_state)
        )
        warn_if_empty(solution, stacklevel=2)
        centres = space.decode(solution.centres)
        labels, cost = problem.evaluate(space.centres(centres, "cluster_centers_"))
        record_features(self, X, centres)
        self.cluster_centers_, self.labels_, self.n_iter_ = centres, labels, solution.n_iter
        self.inertia_, self.gamma_ = cost * space.unit, space.gamma
        self.is_categorical_, self.categories_ = space.is_categorical, space.categories
        self._means = space.means
        return self

    def predict(self, X: Any) -> NDArray[np.int32]:
        """The index of each row's nearest centre. The lowest wins a tie."""
        _, problem, centres = self._pose(X, None)
        return problem.label(centres)

    def transform(self, X: Any) -> FloatArray:
        """The square root of each row's cost from each centre."""
        space, problem, centres = self._pose(X, None)
        return problem.distances(centres) * math.sqrt(space.unit)

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Minus the total cost of X, so that higher is better. `y` is ignored."""
        space, problem, centres = self._pose(X, sample_weight)
        return -problem.inertia(centres) * space.unit

    def embed(self, X: Any) -> Any:
        """X as a sparse matrix whose squared Euclidean distances are the costs, for the indices."""
        space, problem, _ = self._pose(X, None)
        return problem.X * math.sqrt(space.unit)

    def _pose(self, X: Any, sample_weight: Any) -> tuple[_Space, LocalProblem, FloatArray]:
        check_is_fitted(self)
        table = Table(X)
        check_columns(self, X, table.shape[1])
        space = _Space(self.is_categorical_, self.categories_, self._means, self.gamma_)
        centres = space.centres(self.cluster_centers_, "cluster_centers_")
        weights = check_weights(sample_weight, table.shape[0])
        settings = Settings(len(centres), n_jobs=self.n_jobs, one_hot=(space.starts, space.hot))
        return space, LocalProblem(space.encode(table), weights, settings), centres

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class _Space:
    """Rows as sparse vectors in which k-prototypes is k-means: one-hot blocks, then the numbers.

    The blocks come first so that equal numbers of mismatches add up to exactly equal costs.
    """

    def __init__(
        self, is_categorical: NDArray[np.bool_], categories: list[Any], means: Any, gamma: float
    ) -> None:
        self.is_categorical, self.categories = is_categorical, categories
        self.means, self.gamma = means, gamma
        self.starts = np.cumsum([0, *map(len, categories)], dtype=np.int64)
        # Without numbers the entries can be 1, which keeps the costs whole.
        self.hot, self.unit = (math.sqrt(gamma / 2), 1.0) if len(means) else (1.0, gamma / 2)

    @classmethod
    def learn(
        cls, table: Table, categorical: Any, gamma: float | None, weights: Weights
    ) -> tuple[_Space, Any]:
        """The space of a table, and its rows in that space."""
        is_categorical = table.find_categorical(categorical)
        weights = np.ones(table.shape[0]) if weights is None else weights / weights.max()
        codes, categories, impurities, numbers, means, variances = [], [], [], [], [], []
        for position in range(table.shape[1]):
            if is_categorical[position]:
                column, values = table.learn_codes(position)
                values = [value for value in values if value is not None]
                known = column < len(values)
                codes.append(np.where(known, column, UNSEEN))
                categories.append(values)
            else:
                numbers.append(table.numbers(position).astype(np.float64, copy=False))
                known = ~np.isnan(numbers[-1])
            if not (total := weights[known].sum()):
                name = position if table.names is None else table.names[position]
                raise ValueError(f"Column {name!r} of X has only missing values. Leave it out.")
            shares = weights[known] / total
            if is_categorical[position]:
                impurities.append(1 - np.square(np.bincount(column[known], shares)).sum())
            else:
                with np.errstate(over="ignore"):  # The survey of the rows names this cause.
                    means.append((shares * numbers[-1][known]).sum())
                    variances.append((shares * np.square(numbers[-1][known] - means[-1])).sum())
        if gamma is None:
            spreads = (np.mean(variances or [0]), np.mean(impurities or [0]))
            is_balanced = 1e-250 < spreads[0] < 1e250 and spreads[1] > 1e-12
            gamma = float(spreads[0] / spreads[1]) if is_balanced else 1.0
        space = cls(is_categorical, categories, np.array(means), gamma)
        return space, space._assemble(codes, numbers)

    def encode(self, table: Table) -> Any:
        positions = zip(np.flatnonzero(self.is_categorical).tolist(), self.categories, strict=True)
        codes = [table.codes(position, values) for position, values in positions]
        return self._assemble(
            codes, list(map(table.numbers, np.flatnonzero(~self.is_categorical).tolist()))
        )

    def centres(self, values: Any, name: str) -> FloatArray:
        table = Table(values)
        if table.shape[1] != len(self.is_categorical):
            raise ValueError(
                f"{name} has {table.shape[1]} columns, not {len(self.is_categorical)}."
            )
        centres: FloatArray = self.encode(table).toarray()
        return centres

    def decode(self, centres: FloatArray) -> NDArray[np.object_]:
        decoded = np.empty((len(centres), len(self.is_categorical)), object)
        decoded[:, ~self.is_categorical] = centres[:, self.starts[-1] :]
        blocks = zip(
            np.flatnonzero(self.is_categorical), self.starts, self.categories, strict=False
        )
        for position, start, values in blocks:
            modes = centres[:, start : start + len(values)].argmax(axis=1)
            decoded[:, position] = [values[mode] for mode in modes]
        return decoded

    def _assemble(self, codes: list[Any], numbers: list[Any]) -> Any:
        n_rows, width = len((codes or numbers)[0]), len(self.is_categorical)
        values, columns = np.empty((width, n_rows)), np.empty((width, n_rows), np.int32)
        for block, column in enumerate(codes):  # A cell with no category stores a zero.
            values[block] = np.where(column == UNSEEN, 0, self.hot)
            columns[block] = self.starts[block] + np.maximum(column, 0)
        for index, column in enumerate(numbers):
            values[len(codes) + index] = np.where(np.isnan(column), self.means[index], column)
            columns[len(codes) + index] = self.starts[-1] + index
        parts = values.T.ravel(), columns.T.ravel(), np.arange(n_rows + 1) * width
        return sparse.csr_array(parts, shape=(n_rows, self.starts[-1] + len(numbers)))
