"""Gaussian mixtures, fitted by expectation-maximization."""

from protoclust.mixture.estimator import GaussianMixture

__all__ = ["GaussianMixture"]
