"""Tensors of PyTorch, JAX and other libraries, as arrays on the same memory, by way of DLPack."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

_CPU, _UNSIGNED, _BFLOAT = 1, 1, 4  # DLPack's codes for a device and for two types
_TYPE_OFFSET = 20  # in a DLTensor, of the type's code
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_tensor(X: Any) -> Any:
    """Another library's array in main memory as NumPy's. Anything else as it is.

    NumPy has bfloat16 only from the package ml_dtypes. Without that, it is copied to float64.
    """
    is_foreign = hasattr(type(X), "__dlpack__") and not isinstance(X, np.ndarray)
    if not (is_foreign and hasattr(X, "shape") and X.__dlpack_device__()[0] == _CPU):
        return X
    tensor = X.detach() if getattr(X, "requires_grad", False) else X
    if "bfloat16" not in str(getattr(tensor, "dtype", "")):
        return np.from_dlpack(tensor)
    bits = np.from_dlpack(_Bits(tensor))
    try:
        from ml_dtypes import bfloat16
    except ImportError:  # A bfloat16 is the upper half of a float32.
        return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32).astype(np.float64)
    return bits.view(bfloat16)


class _Bits:
    """Offers a bfloat16 tensor as 16-bit integers, since NumPy refuses the type itself."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__()
        code = ctypes.c_uint8.from_address(_open_capsule(capsule, b"dltensor") + _TYPE_OFFSET)
        if code.value == _BFLOAT:
            code.value = _UNSIGNED
        return capsule
