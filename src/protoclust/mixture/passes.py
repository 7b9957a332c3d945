"""Every pass that a mixture makes over rows. Each takes one block, of any length."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from protoclust._engine import isa
from protoclust._engine.rows import as_rows, survey
from protoclust._engine.threads import make_team
from protoclust._engine.validation import FloatArray, Weights
from protoclust.mixture.covariance import Doubles, Form

Output = Literal["labels", "log_densities", "probabilities"]


@dataclass(frozen=True)
class Mixture:
    """The parameters that the density depends on, in float64."""

    form: Form
    weights: Doubles
    means: Doubles
    factors: Doubles


@dataclass(frozen=True)
class Request:
    """The moments that a pass is to sum: by default none, but only the likelihood."""

    anchors: Doubles | None = None  # for each component, a point amid its rows
    n_matrices: int = 0  # of second moments; with none, each component gets a diagonal
    hard: bool = False  # whether each row goes wholly to the mean nearest to it


@dataclass(frozen=True)
class Moments:
    """Weighted sums over some rows. Adding two gives those of both sets of rows."""

    weight: float
    log_likelihood: float
    counts: Doubles
    firsts: Doubles
    seconds: Doubles  # Only the lower triangles of matrices count.

    def __add__(self, other: Moments) -> Moments:
        return Moments(**{name: own + vars(other)[name] for name, own in vars(self).items()})


def sum_moments(
    X: FloatArray, weights: Weights, mixture: Mixture, request: Request, n_jobs: int | None
) -> Moments:
    """The E step, with the sums that the M step needs."""
    densities = _densities(X, weights, mixture, request, n_jobs)
    moments = Moments(*isa.kernels.MomentSum(densities, **vars(request)).collect())
    if not math.isfinite(moments.log_likelihood):
        _refuse(X, n_jobs)
    return moments


def describe_rows(
    X: FloatArray, mixture: Mixture, output: Output, n_jobs: int | None
) -> NDArray[Any]:
    """Each row's likeliest component, its log density, or its posterior probabilities."""
    shape = (len(X), len(mixture.means)) if output == "probabilities" else (len(X),)
    result: NDArray[Any] = np.empty(shape, np.int64 if output == "labels" else X.dtype)
    densities = _densities(X, None, mixture, Request(), n_jobs)
    if not isa.kernels.Posteriors(densities).fill(**{output: result}):
        _refuse(X, n_jobs)
    return result


def check_values(X: FloatArray, weights: Weights, n_jobs: int | None) -> None:
    """Raise unless the rows are finite, and their weighted squares fit a float64."""
    survey(as_rows(X, weights), make_team(n_jobs, 4 * X.size))


def _densities(
    X: FloatArray, weights: Weights, mixture: Mixture, request: Request, n_jobs: int | None
) -> isa.kernels.Densities:
    n_components, n_features = mixture.means.shape
    factors = mixture.form.expand(mixture.factors, n_features)
    diagonals = factors if factors.ndim == 2 else factors.diagonal(axis1=1, axis2=2)
    with np.errstate(divide="ignore"):  # A component may have no weight.
        log_peaks = np.log(mixture.weights) + np.log(diagonals).sum(axis=1)
    log_peaks -= n_features * math.log(2 * math.pi) / 2
    if request.hard:
        log_peaks[:] = 0
    row_work = factors.size + request.n_matrices * n_features**2
    team = make_team(n_jobs, len(X) * (row_work + n_components * (4 * n_features + 40)))
    return isa.kernels.Densities(as_rows(X, weights), team, mixture.means, factors, log_peaks)


def _refuse(X: FloatArray, n_jobs: int | None) -> NoReturn:
    check_values(X, None, n_jobs)
    raise ValueError(
        "The log-likelihood overflows: the magnitude of X or sample_weight is too large for "
        "components so narrow. Rescale the data."
    )
