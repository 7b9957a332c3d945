"""EM in plain NumPy, and problems to run it on."""

import numpy as np
from scipy.special import logsumexp

FORMS = ["full", "tied", "diag", "spherical"]


def as_matrices(form, array, n_components, n_features):
    if form in ("full", "tied"):
        return np.broadcast_to(array, (n_components, n_features, n_features))
    return np.reshape(array, (n_components, -1, 1)) * np.eye(n_features)


def in_form(form, matrices, weights):
    diagonals = matrices.diagonal(axis1=1, axis2=2)
    return {
        "full": matrices,
        "tied": np.average(matrices, axis=0, weights=weights),
        "diag": diagonals,
        "spherical": diagonals.mean(axis=1),
    }[form]


def e_step(X, form, weights, means, precisions):
    """Each row's log density and posteriors."""
    precisions = as_matrices(form, precisions, *means.shape)
    offsets = X[None] - means[:, None]
    squares = (offsets @ precisions * offsets).sum(axis=2).T
    scores = np.log(weights) + (np.linalg.slogdet(precisions / (2 * np.pi))[1] - squares) / 2
    log_densities = logsumexp(scores, axis=1)
    return log_densities, np.exp(scores - log_densities[:, None])


def m_step(X, form, shares, reg_covar):
    """Weights, means and covariances, from each row's weight times its posteriors."""
    counts = shares.sum(axis=0)
    means = shares.T @ X / counts[:, None]
    offsets = X[None] - means[:, None]
    matrices = (offsets.swapaxes(1, 2) * shares.T[:, None]) @ offsets / counts[:, None, None]
    matrices += reg_covar * np.eye(X.shape[1])
    return counts / counts.sum(), means, in_form(form, matrices, counts)


def problem(form, n_rows, n_features, n_components, seed=0, spread=1.0):
    """Correlated blobs, and the parameters that give GaussianMixture a start near them."""
    rng = np.random.default_rng(seed)
    centres = spread * rng.normal(size=(n_components, n_features)) / n_features**0.5
    mixing = np.eye(n_features) + rng.normal(size=(n_features, n_features)) / (3 * n_features**0.5)
    X = centres[np.arange(n_rows) % n_components] + rng.normal(size=(n_rows, n_features)) @ mixing
    weights = rng.dirichlet(np.full(n_components, 10))
    roots = np.eye(n_features) + rng.normal(size=(n_components, *mixing.shape)) / (4 * n_features)
    return X, {
        "n_components": n_components,
        "covariance_type": form,
        "weights_init": weights,
        "means_init": centres,
        "precisions_init": in_form(form, roots @ roots.swapaxes(1, 2), weights),
    }
