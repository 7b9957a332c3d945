"""Many fits of one estimator."""

from protoclust.batch.fitting import fit_many

__all__ = ["fit_many"]
