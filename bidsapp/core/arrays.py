"""The array type, and means and shares in which NaN stands for unknown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def shares(amounts: Array) -> Array:
    """Scale each row to sum to 1. A row of zeros becomes NaN.

    >>> shares(np.array([[1, 3], [0, 0]])).tolist()
    [[0.25, 0.75], [nan, nan]]
    """
    totals = amounts.sum(axis=1, keepdims=True)
    return np.asarray(amounts / np.where(totals > 0, totals, np.nan))


def known_mean(values: Array, weights: Array | float = 1.0) -> Array:
    """The weighted mean along the last axis over what is not NaN; NaN where nothing is.

    >>> known_mean(np.array([[1, np.nan, 4], [np.nan] * 3]), weights=np.array([2, 5, 1])).tolist()
    [2.0, nan]
    """
    known_weights = np.where(np.isnan(values), 0, weights)
    total_weight = known_weights.sum(axis=-1)
    weighted_sum = np.nansum(values * known_weights, axis=-1)
    return np.asarray(weighted_sum / np.where(total_weight > 0, total_weight, np.nan))


def column_means(X: Array) -> Array:
    """The mean of each column over what is not NaN, in float64; 0 for a column that has nothing else.

    >>> column_means(np.array([[1, np.nan, np.nan], [3, 5, np.nan]])).tolist()
    [2.0, 5.0, 0.0]
    """
    known = ~np.isnan(X)
    sums = np.sum(X, axis=0, where=known, dtype=np.float64)
    return np.asarray(sums / np.maximum(known.sum(axis=0), 1))


def with_column_means(X: Array) -> Array:
    """`X` with each NaN replaced by its column's mean."""
    return np.where(np.isnan(X), column_means(X), X)
