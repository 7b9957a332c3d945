"""Checks of estimators' parameters, with errors that name the parameter."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

RandomStateLike = int | np.random.RandomState | np.random.Generator | None


def check_integer(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Return `value`, which must be an integer within the limits."""
    if not isinstance(value, (int, Integral)) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    _check_range(name, int(value), least, most)
    return int(value)


def check_number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    """Return `value`, which must be a finite number within the limits."""
    if not isinstance(value, (float, Real)) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value!r}.")
    _check_range(name, float(value), least, most)
    return float(value)


def _check_range(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        limit = f"at least {least}" if value < least else f"at most {most}"
        raise ValueError(f"{name} must be {limit}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    """Return `value`, which must be one of `choices`: strings, booleans or None."""
    if not (value is None or isinstance(value, (str, bool, np.bool_))) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return bool(value) if isinstance(value, np.bool_) else value


def check_verbose(verbose: Any) -> int:
    """Return `verbose`, which must be a boolean or a level from 0 up."""
    is_flag = isinstance(verbose, (bool, np.bool_))
    return int(verbose) if is_flag else check_integer("verbose", verbose, 0)


def draw_seed(random_state: RandomStateLike) -> int:
    """The 32-bit seed behind all of a fit's random choices."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        # As in scikit-learn, None draws on NumPy's global state.
        return int((random_state or np.random).randint(2**32, dtype=np.uint32))
    return check_integer("random_state", random_state, 0, 2**32 - 1)
