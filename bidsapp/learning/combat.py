"""ComBat (Johnson et al., 2007; Fortin et al., 2018), fitted on some people and applied to others."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from bidsapp.core.arrays import Array, column_means, with_column_means
from bidsapp.core.privacy import SMALLEST_CELL

MIN_SITE_SCANS = SMALLEST_CELL  # A training site's shift is stored in the exported model.
MIN_ADAPTING_SCANS = 3
MAX_ITERATIONS = 100
TOLERANCE = 1e-7


def empirical_bayes(mean: Array, variance: Array, count: int) -> tuple[Array, Array]:
    """A site's shift and variance per feature, shrunk towards those of its other features.

    `mean` and `variance` (ddof 1) are of the site's `count` standardised scans, and are all that the estimates
    depend on, so the iteration never goes back to the data. The priors are those of Johnson et al. (2007), fitted by
    their moments: normal for the shift, and inverse gamma for the variance.
    """
    sum_of_squares = (count - 1) * variance
    variance = np.where(variance == 0, 1, variance)
    if len(mean) < 2 or variance.var() == 0:
        return mean, variance
    prior_mean = mean.mean()
    prior_variance = mean.var(ddof=1)
    prior_shape = 2 + variance.mean() ** 2 / variance.var(ddof=1)
    prior_scale = variance.mean() * (prior_shape - 1)
    for _ in range(MAX_ITERATIONS):
        previous = variance
        shift = (count * prior_variance * mean + variance * prior_mean) / (count * prior_variance + variance)
        squares_about_shift = sum_of_squares + count * (mean - shift) ** 2
        variance = (prior_scale + squares_about_shift / 2) / (count / 2 + prior_shape - 1)
        if np.abs(variance / previous - 1).max() < TOLERANCE:
            break
    return shift, variance


def _unusual_scans(column: Array, sites: Array) -> int:
    """How many scans differ from the most common value at their site."""
    count = 0
    for site in np.unique(sites):
        _, frequencies = np.unique(column[sites == site], return_counts=True)
        count += frequencies.sum() - frequencies.max()
    return int(count)


def separable_covariates(sites: Array, covariates: Array) -> NDArray[np.bool_]:
    """The columns whose effects can be estimated.

    That leaves out a column which the site and the earlier columns determine. It also leaves out one that varies
    in fewer than five scans: its effect would be those people's connectome.
    """
    design = (sites[:, None] == np.unique(sites)).astype(float)
    separable = np.zeros(covariates.shape[1], bool)
    for index, column in enumerate(covariates.T):
        residual = column - design @ np.linalg.lstsq(design, column)[0]
        is_determined = np.linalg.norm(residual) <= 1e-8 * np.linalg.norm(column)
        if not is_determined and _unusual_scans(column, sites) >= SMALLEST_CELL:
            separable[index] = True
            design = np.column_stack([design, column])
    return separable


def _fill_in_place(X: Array) -> Array:
    """`with_column_means` in `X` itself, which is large and has few columns with a NaN."""
    incomplete = np.flatnonzero(np.isnan(X.sum(axis=0)))
    X[:, incomplete] = with_column_means(X[:, incomplete])
    return X


@dataclass(repr=False, eq=False)
class ComBat(TransformerMixin, BaseEstimator):
    """Remove each site's shift and scale from scans x features, and keep the effects of covariates.

    Constant features and NaN pass through. A site with fewer than five training scans counts as new. Never give
    the target as a covariate.

    Sites and covariates come either as the arguments `sites` and `covariates`, or as columns of X. Use columns under
    `cross_val_score`, `cross_val_predict` and `GridSearchCV`, since scikit-learn passes no other argument to a
    pipeline when it scores.

    Parameters
    ----------
    new_site : "none" or "adapt"
        A new site is left as it is, or is corrected from its own unlabelled scans, if it has three or more.
    site_column : int or None
        The position in X of a column of site numbers. It is left out of the result.
    covariate_columns : tuple of int
        With `site_column`, the positions of the covariates. They are left out of the result too.

    Attributes
    ----------
    sites_ : the names of the sites that are corrected. If there is only one, this is empty and nothing is changed.
    covariate_means_ : what stands in for a missing covariate
    grand_mean_, scale_ : each feature's mean and SD, without the effects of sites and covariates
    covariate_effects_ : covariates x features
    shifts_, variances_ : sites x features, in units of `scale_`

    Examples
    --------
    >>> sites = np.arange(200) % 2
    >>> X = np.random.default_rng(0).standard_normal((200, 30)) + 5 * sites[:, None]
    >>> harmonised = ComBat().fit_transform(X, sites=sites)
    >>> round(harmonised[sites == 1].mean() - harmonised[sites == 0].mean())
    0
    >>> ComBat(site_column=-1).fit_transform(np.column_stack([X, sites])).shape
    (200, 30)
    """

    new_site: Literal["none", "adapt"] = "none"
    site_column: int | None = None
    covariate_columns: tuple[int, ...] = ()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None, *, sites: Any = None, covariates: Any = None) -> Self:
        """Estimate the effects of `sites` (a name per scan) and `covariates` (scans x numbers). `y` is ignored."""
        if self.new_site not in ("none", "adapt"):
            raise ValueError(f"new_site must be 'none' or 'adapt', but is {self.new_site!r}.")
        X, sites, covariates = self._check_inputs(X, sites, covariates, reset=True)
        if sites is None:
            raise ValueError("ComBat needs each scan's site: pass sites=, or set site_column.")
        self.covariate_means_ = column_means(covariates)
        names, counts = np.unique(sites, return_counts=True)
        large_sites = names[counts >= MIN_SITE_SCANS]
        self.sites_ = large_sites.tolist() if len(large_sites) > 1 else []
        if self.sites_:
            used = np.isin(sites, large_sites)
            features = _fill_in_place(X[used].astype(np.float64))
            self._estimate(features, sites[used], self._filled(covariates[used]))
        return self

    def transform(self, X: Any, *, sites: Any = None, covariates: Any = None) -> Array:
        """The harmonised features.

        If no sites reach this method, each scan is taken to come from the training site that its features fit
        best, with a warning.
        """
        check_is_fitted(self)
        X, sites, covariates = self._check_inputs(X, sites, covariates, reset=False)
        harmonised = X.copy()
        if not self.sites_:
            return harmonised
        if sites is None:
            covariates = np.tile(self.covariate_means_, (len(X), 1))
            sites = self._likeliest_sites(X - self._expected(covariates))
        if covariates.shape[1] != len(self.covariate_means_):
            raise ValueError(
                f"ComBat was fitted with {len(self.covariate_means_)} covariates, but got {covariates.shape[1]}."
            )
        for site in np.unique(sites):
            rows = np.flatnonzero(sites == site)
            expected = self._expected(self._filled(covariates[rows]))
            deviations = X[rows] - expected
            if site in self.sites_:
                shift = self.shifts_[self.sites_.index(site)]
                variance = self.variances_[self.sites_.index(site)]
            elif self.new_site == "adapt" and len(rows) >= MIN_ADAPTING_SCANS:
                shift, variance = self._adapt(deviations)
            else:
                continue
            harmonised[rows] = expected + (deviations - shift * self.scale_) / np.sqrt(variance)
        return harmonised

    def fit_transform(self, X: Any, y: Any = None, **design: Any) -> Array:
        """`fit`, then `transform`, with the same `sites` and `covariates`."""
        return self.fit(X, **design).transform(X, **design)

    def _check_inputs(self, X: Any, sites: Any, covariates: Any, reset: bool) -> tuple[Array, Any, Array]:
        """The features, the sites as text or None, and the covariates as scans x numbers."""
        X = validate_data(self, X, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan", reset=reset)
        if self.site_column is not None:
            if sites is not None or covariates is not None:
                raise ValueError("With site_column, sites and covariates come from X. Do not pass them as well.")
            sites = X[:, self.site_column]
            covariates = X[:, list(self.covariate_columns)]
            X = np.delete(X, [self.site_column, *self.covariate_columns], axis=1)
        elif self.covariate_columns:
            raise ValueError("covariate_columns needs site_column.")
        if covariates is None:
            covariates = np.empty((len(X), 0))
        covariates = np.column_stack([np.asarray(covariates, float)])  # A single covariate becomes a column.
        check_consistent_length(X, sites, covariates)
        return X, None if sites is None else np.asarray(sites, str), covariates

    def _filled(self, covariates: Array) -> Array:
        return np.where(np.isnan(covariates), self.covariate_means_, covariates)

    def _expected(self, covariates: Array) -> Array:
        """The features of scans with these covariates, at the average site."""
        return np.asarray(self.grand_mean_ + covariates @ self.covariate_effects_)

    def _estimate(self, X: Array, sites: Array, covariates: Array) -> None:
        """Regress the features on sites and covariates, then shrink each site's shift and variance. Overwrites `X`."""
        at_site = sites[:, None] == np.array(self.sites_)
        counts = at_site.sum(axis=0)
        separable = separable_covariates(sites, covariates)
        design = np.column_stack([at_site, covariates[:, separable]])
        effects = np.linalg.pinv(design) @ X
        site_means = effects[: len(counts)]
        self.grand_mean_ = counts / counts.sum() @ site_means
        self.covariate_effects_ = np.zeros((len(separable), X.shape[1]))
        self.covariate_effects_[separable] = effects[len(counts) :]

        X -= design @ effects
        sums_of_squares = at_site.T.astype(float) @ np.square(X, out=X)
        scale = np.sqrt(sums_of_squares.sum(axis=0) / len(X))
        varying = scale > 1e-10 * np.abs(site_means).max(axis=0)
        self.scale_ = np.where(varying, scale, 0)

        self.shifts_ = np.zeros(site_means.shape)
        self.variances_ = np.ones(site_means.shape)
        for site, count in enumerate(counts):
            mean = (site_means[site] - self.grand_mean_)[varying] / scale[varying]
            variance = sums_of_squares[site, varying] / (count - 1) / scale[varying] ** 2
            self.shifts_[site, varying], self.variances_[site, varying] = empirical_bayes(mean, variance, count)

    def _adapt(self, deviations: Array) -> tuple[Array, Array]:
        """A new site's shift and variance, from its scans' deviations from what is expected."""
        varying = self.scale_ > 0
        standardised = _fill_in_place(deviations[:, varying] / self.scale_[varying])
        shift = np.zeros(len(varying))
        variance = np.ones(len(varying))
        shift[varying], variance[varying] = empirical_bayes(
            mean=standardised.mean(axis=0), variance=standardised.var(axis=0, ddof=1), count=len(standardised)
        )
        return shift, variance

    def _likeliest_sites(self, deviations: Array) -> Array:
        """For each scan, the training site whose shift is nearest to the scan's own deviations.

        This is for a scorer of scikit-learn, which would turn an error into a score of NaN and carry on.
        """
        warnings.warn(
            "No sites reached ComBat.transform, so each scan's site is estimated from its features. Under "
            "cross_val_score, cross_val_predict or GridSearchCV, put the sites in X and set site_column.",
            stacklevel=2,
        )
        varying = self.scale_ > 0
        standardised = deviations[:, varying] / self.scale_[varying]
        distances = [np.nansum(np.square(standardised - shift[varying]), axis=1) for shift in self.shifts_]
        return np.asarray(np.array(self.sites_)[np.argmin(distances, axis=0)])
