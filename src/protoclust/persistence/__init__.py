"""Model files: one `.npz` archive of plain arrays and a JSON header, with no pickle."""

from protoclust.persistence.loading import load
from protoclust.persistence.saving import save

__all__ = ["load", "save"]
