"""Relate the edges of the regions that a map names to a clinical score, as the first paper does."""

import numpy as np
import pandas as pd
from scipy import stats

from bidsapp.analysis.intervals import Z95
from bidsapp.analysis.statistics import pearson
from bidsapp.connectome.connectivity import edge_ends
from bidsapp.core.arrays import Array, with_column_means
from bidsapp.learning.regression import residuals

HUBER_LIMIT = 1.345
MIN_DEGREES_OF_FREEDOM = 10
MAX_MISSING_SHARE = 0.5


def cohens_d(r: Array) -> Array:
    """The effect size that a correlation corresponds to.

    >>> round(float(cohens_d(np.array(0.6))), 3)
    1.5
    """
    return np.asarray(2 * r / np.sqrt(1 - r**2))


def partial_spearman(X: Array, y: Array, covariates: Array) -> dict[str, Array]:
    """Rank correlation of each column of X with y, given the covariates: `rho`, its 95% limits and two-sided `p`."""
    design = np.column_stack([np.ones(len(y)), stats.rankdata(covariates, axis=0)])
    rho = pearson(residuals(design, stats.rankdata(X, axis=0)), residuals(design, stats.rankdata(y)))
    rho = np.clip(rho, -0.999999, 0.999999)
    freedom = len(y) - np.linalg.matrix_rank(design) - 1
    margin = Z95 * np.sqrt(1.06 / (freedom - 1))  # Fieller et al. (1957)
    t = rho * np.sqrt(freedom / (1 - rho**2))
    return {
        "rho": rho,
        "ci_low": np.tanh(np.arctanh(rho) - margin),
        "ci_high": np.tanh(np.arctanh(rho) + margin),
        "p": 2 * stats.t.sf(np.abs(t), freedom),
    }


def huber_regression(X: Array, y: Array, covariates: Array) -> dict[str, Array]:
    """Each column of X on y and the covariates, by Huber's M-estimator with a MAD scale.

    Gives the slope on y, the partial correlation that its t implies, and a two-sided p. The columns are reweighted
    all at once, since there are thousands.
    """
    design = np.column_stack([y, np.ones(len(y)), covariates])
    n_terms = design.shape[1]
    products = (design[:, :, None] * design[:, None, :]).reshape(len(y), -1)
    weights = np.ones(X.shape)
    slopes = np.full(X.shape[1], np.inf)
    for _ in range(50):
        normal_matrices = (weights.T @ products).reshape(-1, n_terms, n_terms)
        right_sides = ((weights * X).T @ design)[..., None]
        coefficients = (np.linalg.pinv(normal_matrices, hermitian=True) @ right_sides)[..., 0]
        errors = X - design @ coefficients.T
        scale = np.median(np.abs(errors), axis=0) / stats.norm.ppf(0.75)
        limit = np.maximum(HUBER_LIMIT * scale, 1e-12)
        weights = limit / np.maximum(np.abs(errors), limit)
        change = np.abs(coefficients[:, 0] - slopes).max()
        slopes = coefficients[:, 0]
        if change < 1e-7:
            break

    # Huber (1981), equation 7.6.5.
    rank = np.linalg.matrix_rank(design)
    freedom = len(y) - rank
    share_inside = (weights == 1).mean(axis=0)
    correction = 1 + rank / len(y) * (1 - share_inside) / share_inside
    spread = correction / share_inside * np.sqrt(np.square(weights * errors).sum(axis=0) / freedom)
    t = slopes / np.maximum(spread * np.sqrt(np.linalg.pinv(design.T @ design)[0, 0]), 1e-300)
    return {"huber_slope": slopes, "huber_rho": t / np.sqrt(t**2 + freedom), "huber_p": 2 * stats.norm.sf(np.abs(t))}


def severity_table(
    edges: Array, regions: tuple[str, ...], named: Array, score: Array, covariates: Array
) -> pd.DataFrame:
    """Every edge of a `named` region (a mask) against a score, given the covariates, strongest first.

    The edges are one family for the false discovery rate. Scans without the score are left out, and a missing edge
    or covariate takes the mean of the others.
    """
    rows = ~np.isnan(score) & ~np.isnan(edges).all(axis=1)
    covariates = covariates[rows]
    covariates = with_column_means(covariates)
    if rows.sum() < covariates.shape[1] + MIN_DEGREES_OF_FREEDOM or np.ptp(score[rows]) == 0:
        return pd.DataFrame()
    first, second = edge_ends(len(regions))
    mostly_known = np.isnan(edges[rows]).mean(axis=0) < MAX_MISSING_SHARE
    chosen = np.flatnonzero((named[first] | named[second]) & mostly_known)
    if not len(chosen):
        return pd.DataFrame()
    X = edges[rows][:, chosen].astype(float)
    X = with_column_means(X)

    names = np.array(regions)
    table = pd.DataFrame({"region": names[first[chosen]], "other_region": names[second[chosen]], "n": rows.sum()})
    table = table.assign(**partial_spearman(X, score[rows], covariates))
    table["p_fdr"] = stats.false_discovery_control(table["p"].fillna(1))
    table["cohens_d"] = cohens_d(table["rho"].to_numpy())
    table = table.assign(**huber_regression(X, score[rows], covariates))
    return table.sort_values("p", kind="stable")
