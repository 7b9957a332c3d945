"""Limits on the sizes of clusters: from the user's parameters to whole numbers."""

from __future__ import annotations

import math
from fractions import Fraction
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from protoclust._data.validation import Weights
from protoclust._engine.parameters import check_integer, check_number

_ROUNDING = Fraction(1, 10**12)  # of a share such as 0.1, or of a sum of weights


class Limits(NamedTuple):
    """A cluster's size is the sum of its rows' `amounts`, or its number of rows if that is None."""

    least: int
    most: int
    total: int
    amounts: NDArray[np.int64] | None


def check_size(name: str, size: Any) -> int | float | None:
    """Return `size`, which must be None, a count, or a share from 0 to 1."""
    if size is None:
        return None
    if isinstance(size, Integral):
        return check_integer(name, size, 0)
    if check_number(name, size, 0) > 1:
        raise ValueError(f"{name} must be an integer, or a share of at most 1, not {size!r}.")
    return float(size)


def make_limits(
    min_size: float | None, max_size: float | None, k: int, n_rows: int, weights: Weights
) -> Limits:
    """The limits for `k` clusters, from checked sizes. Raises if they cannot be met."""
    amounts, total, unit = None, n_rows, Fraction(1)
    if weights is not None and not (weights == 1).all():
        # Sums of whole numbers are exact. The scale leaves room for a few times the total.
        shift = 60 - n_rows.bit_length() - math.frexp(weights.max())[1]
        amounts = np.ceil(np.ldexp(weights, shift)).astype(np.int64)
        total, unit = int(amounts.sum()), Fraction(2) ** shift
    lower, upper = total // k, -(-total // k)
    if min_size is None and max_size is None:
        return Limits(lower, upper, total, amounts)

    def scaled(size: float) -> Fraction:
        return Fraction(size) * (total if isinstance(size, float) else unit)

    def refuse(name: str, size: float, each: int, verb: str) -> ValueError:
        noun = "rows" if amounts is None else "in weight"
        return ValueError(
            f"{name}={size} cannot be met: {k} clusters of {float(each / unit):.10g} {verb} "
            f"{float(k * each / unit):.10g} {noun}, but X has {float(total / unit):.10g}."
        )

    least, most = 0, total
    if min_size is not None:
        least = math.ceil(scaled(min_size) * (1 - _ROUNDING * isinstance(min_size, float)))
        if scaled(min_size) * k > total * (1 + _ROUNDING):
            raise refuse("min_size", min_size, least, "need")
    if max_size is not None:
        most = math.floor(scaled(max_size) * (1 + _ROUNDING * isinstance(max_size, float)))
        if scaled(max_size) * k < total * (1 - _ROUNDING):
            raise refuse("max_size", max_size, most, "hold only")
    # A share such as 1 / k that fails only because rows are whole gives way by one row.
    return Limits(min(least, lower), min(max(most, upper), total), total, amounts)
