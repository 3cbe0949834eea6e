"""95% intervals from a bootstrap of people, which allow for the dependence between folds."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bidsapp.core.arrays import Array

BOOTSTRAPS = 1000
Z95 = float(ndtri(0.975))


class Estimate(NamedTuple):
    """A figure with its 95% interval."""

    value: float
    ci_low: float = np.nan
    ci_high: float = np.nan


def bootstrap_weights(groups: Array, random: np.random.Generator) -> Array:
    """scans x (1 + draws): ones, then how often each scan's group was drawn in each resample of groups."""
    group = np.unique(groups, return_inverse=True)[1]
    n_groups = group.max() + 1
    draws = random.integers(n_groups, size=(BOOTSTRAPS, n_groups))
    counts = np.array([np.bincount(draw, minlength=n_groups) for draw in draws])
    return np.column_stack([np.ones(len(groups)), counts.T[group]])


def variance_factor(folds: Array) -> float:
    """How much more a figure from held-out predictions varies than it would if the model were fixed.

    `folds` (repeats x scans) is each scan's test fold, or 0. With one test set throughout, the factor is 1. Otherwise
    two people can affect the result twice, as each trains a model that scores the other, which at most doubles the
    variance.
    """
    has_one_test_set = folds.max() == 1 and (folds == folds[0]).all()
    return 1.0 if has_one_test_set else 2.0


def standard_error(draws: Array, factor: float) -> float:
    """Of bootstrap `draws`, whose variance is multiplied by `factor`."""
    draws = draws[~np.isnan(draws)]
    return float(np.sqrt(factor * draws.var())) if len(draws) > 1 else np.nan


def share_interval(value: float, error: float, fallback_count: float) -> Estimate:
    """Wilson's interval at the sample size that this standard error implies, so it stays within 0 and 1.

    A perfect score has no spread under the bootstrap; `fallback_count` is then the sample size.
    """
    count = value * (1 - value) / error**2 if error > 1e-9 and 0 < value < 1 else fallback_count
    if np.isnan(value) or not count > 0:
        return Estimate(value)
    value = float(np.clip(value, 0, 1))
    centre = (value + Z95**2 / (2 * count)) / (1 + Z95**2 / count)
    half = Z95 * np.sqrt(value * (1 - value) / count + (Z95 / (2 * count)) ** 2) / (1 + Z95**2 / count)
    return Estimate(value, float(np.clip(centre - half, 0, value)), float(np.clip(centre + half, value, 1)))


def correlation_interval(value: float, error: float, count: float) -> Estimate:
    """A normal interval on Fisher's z, so it stays within -1 and 1.

    It is at least as wide as Fisher's own for `count` people. With a skewed score, a few people decide the bootstrap's
    `error`, which is then often too small.
    """
    if not abs(value) < 1:
        return Estimate(value)
    half = Z95 * np.maximum(error / (1 - value**2), count**-0.5)
    return Estimate(value, float(np.tanh(np.arctanh(value) - half)), float(np.tanh(np.arctanh(value) + half)))


def normal_interval(value: float, error: float) -> Estimate:
    """For a figure without bounds."""
    return Estimate(value, value - Z95 * error, value + Z95 * error)
