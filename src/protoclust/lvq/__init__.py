"""Learning vector quantization: classifiers made of labelled prototypes."""

from protoclust.lvq.generalized import GLVQ
from protoclust.lvq.kohonen import LVQ

__all__ = ["GLVQ", "LVQ"]
