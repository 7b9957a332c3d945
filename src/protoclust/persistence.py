"""Model files: one `.npz` archive of plain arrays and a JSON header, with no pickle."""

from __future__ import annotations

import json
import math
import os
import zipfile
from importlib import import_module
from typing import Any

import numpy as np

import protoclust
from protoclust._engine.blocks import is_dask
from protoclust._engine.files import replacing

FORMAT, VERSION = "protoclust", 1
_MOST_HEADER_BYTES = 2**30

# The only classes that a file can name, and where each lives.
_CLASSES = {
    "KMeans": "kmeans",
    "MiniBatchKMeans": "kmeans",
    "KPrototypes": "kmeans",
    "LVQ": "lvq",
    "GLVQ": "lvq",
    "GaussianMixture": "mixture",
    "MinkovDM": "distances",
    "TableModel": "tables",
}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator of protoclust's to `path`. If that fails, an older file there stays whole.

    Lazy `labels_` from a Dask fit are left out.

    Examples
    --------
    >>> from protoclust import KMeans, load, save
    >>> save(KMeans(1).fit([[0], [4]]), "model.npz")
    >>> load("model.npz").cluster_centers_.tolist()
    [[2.0]]
    """
    if not _is_ours(model):
        raise TypeError(f"save takes one of protoclust's estimators, not {type(model).__name__}.")
    arrays: dict[str, Any] = {}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": protoclust.__version__,
        "model": _encode(model, arrays, type(model).__name__),
    }
    text = json.dumps(header, allow_nan=False).encode()
    if len(text) > _MOST_HEADER_BYTES:
        raise ValueError(f"The model's parameters and text take over {_MOST_HEADER_BYTES} bytes.")
    with replacing(path) as temporary, open(temporary, "wb") as file:
        np.savez(file, header=np.frombuffer(text, np.uint8), **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code in the file is ever run."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _Reader(archive, os.fstat(file.fileno()).st_size).model()
        except _Refusal as refusal:
            raise ValueError(f"{path} {refusal}.") from None
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # Damage can show anywhere, as almost any error.
            raise ValueError(f"{path} is damaged, or is not a protoclust model: {error}") from error


def _is_ours(value: Any) -> bool:
    name = type(value).__name__
    return name in _CLASSES and type(value) is _class_named(name)


def _class_named(name: str) -> Any:
    return getattr(import_module(f"protoclust.{_CLASSES[name]}"), name)


def _encode(value: Any, arrays: dict[str, Any], place: str) -> Any:
    """JSON for `value`. Every object in it has one key, which says what it stands for."""

    def each(values: Any) -> list[Any]:
        return [_encode(item, arrays, place) for item in values]

    if isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
        name = f"array_{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if isinstance(value, np.ndarray):
        return {"objects": [value.shape, each(value.ravel())]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, (tuple, range)):
        return {"tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": [each(value), each(value.values())]}
    if isinstance(value, np.random.RandomState):
        return {"RandomState": _encode(value.get_state(legacy=False), arrays, place)}
    if isinstance(value, np.random.Generator):
        return {"Generator": _encode(value.bit_generator.state, arrays, place)}
    if _is_ours(value):
        attributes = {
            name: _encode(item, arrays, f"{place}.{name}")
            for name, item in vars(value).items()
            if not is_dask(item) and not name.startswith("_sklearn")
        }
        return {"model": [type(value).__name__, attributes]}
    return _encode(_as_numpy(value, place), arrays, place)


def _as_numpy(value: Any, place: str) -> Any:
    """Parameters may be tables or sparse matrices, and categories may be bytes or dates."""
    if hasattr(value, "toarray"):
        return value.toarray()
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    if isinstance(value, bytes):
        return np.bytes_(value)
    raise TypeError(f"{place} holds a {type(value).__name__}, which a model file cannot store.")


class _Refusal(Exception):
    """What is wrong with a file, worded to follow its name."""


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, file_size: int) -> None:
        self.archive = archive
        self.bytes_left = file_size  # Members are stored plain, so honest ones fit the file.

    def model(self) -> Any:
        if "header.npy" not in self.archive.namelist():
            raise _Refusal("is not a protoclust model: it has no header")
        header = json.loads(self.array("header", _MOST_HEADER_BYTES).tobytes())
        if header["format"] != FORMAT:
            raise _Refusal("is not a protoclust model")
        if header["version"] > VERSION:
            raise _Refusal(
                f"has format version {header['version']}, but this protoclust reads up to "
                f"{VERSION}: upgrade protoclust"
            )
        if not _is_ours(model := self.decode(header["model"])):
            raise _Refusal("holds no model")
        return model

    def array(self, name: str, most_bytes: float = math.inf) -> Any:
        with self.archive.open(f"{name}.npy") as member:
            is_first = np.lib.format.read_magic(member) == (1, 0)
            read = getattr(np.lib.format, f"read_array_header_{1 if is_first else 2}_0")
            shape, _, dtype = read(member)
            n_bytes = math.prod(shape) * max(dtype.itemsize, 1)
            if not 0 <= n_bytes <= min(self.bytes_left, most_bytes):
                raise _Refusal(f"is damaged: its {name} claims {n_bytes} bytes")
            self.bytes_left -= n_bytes
            member.seek(0)
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # Reading to the end is also what checks the checksum.
                raise _Refusal(f"is damaged: its {name} is longer than it claims")
            return array

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        [(kind, content)] = value.items()
        match kind:
            case "array":
                return self.array(content)
            case "scalar":
                return self.array(content)[()]
            case "objects":
                return np.fromiter(self.decode(content[1]), object).reshape(content[0])
            case "float":
                return float(content)
            case "tuple":
                return tuple(self.decode(content))
            case "dict":
                return dict(zip(*self.decode(content), strict=True))
            case "RandomState" | "Generator":
                return getattr(np.random, kind)(_bit_generator(self.decode(content)))
            case "model" if content[0] in _CLASSES:
                model = object.__new__(_class_named(content[0]))
                vars(model).update({name: self.decode(item) for name, item in content[1].items()})
                return model
        raise _Refusal(f"holds something that this protoclust does not know: {str(value)[:60]}")


def _bit_generator(state: dict[str, Any]) -> Any:
    name, inner = state["bit_generator"], state["state"]
    positions = (inner.get("pos", 0) / 624, state.get("buffer_pos", 0) / 4)
    if name not in _BIT_GENERATORS or not all(0 <= position <= 1 for position in positions):
        raise _Refusal("is damaged: its random state is not valid")
    generator = getattr(np.random, name)()
    generator.state = state
    return generator
