"""What saving and loading agree on."""

from __future__ import annotations

from importlib import import_module
from typing import Any

FORMAT, VERSION = "protoclust", 2
MOST_HEADER_BYTES = 2**30

# The only classes that a file can name, and where each lives.
CLASSES = {
    "KMeans": "kmeans",
    "MiniBatchKMeans": "kmeans",
    "KPrototypes": "kmeans",
    "LVQ": "lvq",
    "GLVQ": "lvq",
    "GaussianMixture": "mixture",
    "MinkovDM": "distances",
    "TableModel": "tables",
}


def is_ours(value: Any) -> bool:
    name = type(value).__name__
    return name in CLASSES and type(value) is class_named(name)


def class_named(name: str) -> Any:
    return getattr(import_module(f"protoclust.{CLASSES[name]}"), name)
