"""Ridge regression in the dual form, which `linear` applies to tangent-space connectivity."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, inv
from sklearn.utils import check_array

from bidsapp.core.arrays import Array
from bidsapp.core.options import option
from bidsapp.models.base import Classifier, Estimator, Examples, Regressor
from bidsapp.models.edges import mean_and_scale
from bidsapp.models.explanation import Explanation, explain_weights
from bidsapp.models.targets import Targets


@dataclass(repr=False, eq=False, kw_only=True)
class WeightedSum(Estimator):
    """A method whose score is (X - `mean_`) @ `coef_` + `intercept_`."""

    takes_offset: ClassVar[bool] = True

    def _keep(self, mean: Array, coefficients: Array, intercept: float) -> None:
        self.mean_ = mean
        self.coef_ = coefficients.astype(np.float32)
        self.intercept_ = np.array([intercept], dtype=np.float64)

    def _score(self, X: Array) -> Array:
        # Unlike BLAS, einsum rounds a scan's sum in the same way whoever else is scored with it.
        return np.asarray(np.einsum("ij,j->i", X - self.mean_, self.coef_) + self.intercept_)

    def _explain(self, X: Array) -> dict[str, Explanation]:
        return explain_weights(X, self.mean_, self.coef_)


def _gram_matrix(features: Array) -> Array:
    """The products of every two scans, in float64. They are computed in float32, which takes half the time."""
    return np.asarray(features @ features.T, dtype=np.float64)


def _ridge_of(gram: Array, penalty: float) -> float:
    """The penalty in the units of the Gram matrix."""
    mean_squared_norm = float(gram.diagonal().mean()) or 1.0
    return penalty * mean_squared_norm


class Ridge(NamedTuple):
    """A fitted ridge, whose score is (X - `mean`) @ `coefficients` + `intercept`.

    `scores` are the training scans'. `left_out` is what each would add to the intercept, had it not been trained on.
    """

    mean: Array
    coefficients: Array
    intercept: float
    scores: Array
    left_out: Array


def fit_ridge(X: Array, targets: Targets, penalty: float, emphasis: float = 0) -> Ridge:
    """Ridge regression on standardised features, solved for a weight per scan: there are far fewer scans than edges.

    Class weights scale the residuals, and not the loss. A ridge on so many features nearly fits every scan, and would
    ignore weights in its loss. But only the weighted residuals are free of the confounds: with a rare class, it would
    learn the confounds in reverse.
    """
    weights = targets.weights / targets.weights.mean()
    residuals = targets.residuals()
    mean_residual = np.average(residuals, weights=weights)
    values = weights * (residuals - mean_residual)

    mean, scale = mean_and_scale(X)
    features = X - mean
    relevance = np.abs(values.astype(np.float32) @ features) / scale
    gain = (1 + relevance / (relevance.mean() or 1)) ** emphasis / scale
    features *= gain

    gram = _gram_matrix(features)
    ridge = _ridge_of(gram, penalty)
    gram[np.diag_indices_from(gram)] += ridge
    inverse = inv(gram, overwrite_a=True, assume_a="pos")
    scan_weights = inverse @ values

    errors = ridge * scan_weights
    fitted = values - errors
    intercept = mean_residual - np.average(fitted, weights=weights)
    leverages = 1 - ridge * inverse.diagonal() + 1 / len(X)
    mean_of_others = -values / (len(X) - 1)
    return Ridge(
        mean=mean,
        coefficients=(scan_weights.astype(np.float32) @ features) * gain,
        intercept=float(intercept),
        scores=fitted + intercept,
        left_out=values - errors / (1 - leverages) - mean_of_others,
    )


@dataclass(repr=False, eq=False, kw_only=True)
class DualRidge(WeightedSum):
    """What `Linear` and `LinearRegressor` share."""

    penalty: float = option(1.0, "Ridge penalty, over the training scans' mean squared norm.", within=(1e-6, 1e6))
    emphasis: float = option(
        0.0, "Scale each feature by this power of 1 + its relative correlation with the training labels.", within=(0, 4)
    )

    def _fit(self, training: Examples, validation: Examples | None) -> None:
        ridge = fit_ridge(training.X, training.targets, self.penalty, self.emphasis)
        self._keep(ridge.mean, ridge.coefficients, ridge.intercept)

    def smoother(self, X_train: Any, X_test: Any) -> Array:
        """The matrix H (test scans x training scans) for which H @ r are the test scores of a ridge fitted to r.

        That ridge has this `penalty` and an intercept, but no `emphasis` and no class weights, as those depend on
        the labels. So one H serves any number of shuffled targets. The estimator need not be fitted.
        """
        X_train = check_array(X_train, dtype=np.float32)
        X_test = check_array(X_test, dtype=np.float32)
        if X_test.shape[1] != X_train.shape[1]:
            raise ValueError(f"X_test has {X_test.shape[1]} features, but X_train has {X_train.shape[1]}.")
        mean, scale = mean_and_scale(X_train)
        features = X_train - mean
        features /= scale
        test_products = features @ ((X_test - mean) / scale).T

        gram = _gram_matrix(features)
        gram[np.diag_indices_from(gram)] += _ridge_of(gram, self.penalty)
        slopes = cho_solve(cho_factor(gram, overwrite_a=True), test_products).T
        # The slopes act on the centred targets, and the intercept is the targets' mean.
        return np.asarray(slopes - slopes.mean(axis=1, keepdims=True) + 1 / len(X_train))


@dataclass(repr=False, eq=False, kw_only=True)
class Linear(Classifier, DualRidge):
    """Ridge classifier of two classes, on scans x features.

    The labels are coded so that the scores are first-order log-odds. On tangent vectors, a penalised linear model
    is the best-tested classifier of connectomes (Dadi et al., 2019).

    Parameters
    ----------
    penalty : float
        The ridge penalty, over the mean squared norm of the standardised training scans.
    emphasis : float
        Each feature is scaled by this power of 1 + its correlation with the labels, over the mean such correlation.
        With 0, this is a plain ridge.
    class_weight : "balanced", None, or a dict from class to weight
    random_state : int
        Unused, as the fit is exact.

    Attributes
    ----------
    classes_ : the two classes, in sorted order
    mean_ : each feature's training mean
    coef_, intercept_ : the log-odds of `classes_[1]` are (X - mean_) @ coef_ + intercept_

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((60, 10))
    >>> y = np.where(X[:, 0] > 0, "case", "control")
    >>> Linear().fit(X[:40], y[:40]).score(X[40:], y[40:]) > 0.8
    True
    """


@dataclass(repr=False, eq=False, kw_only=True)
class LinearRegressor(Regressor, DualRidge):
    """Ridge regression of a continuous target, on scans x features.

    Parameters
    ----------
    penalty, emphasis, random_state : as for `Linear`

    Attributes
    ----------
    target_mean_, target_scale_ : the mean and the SD of the training targets
    mean_ : each feature's training mean
    coef_, intercept_ : the predicted z-score is (X - mean_) @ coef_ + intercept_

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((60, 10))
    >>> age = 40 + 10 * X[:, 0]
    >>> LinearRegressor(penalty=0.1).fit(X[:40], age[:40]).score(X[40:], age[40:]) > 0.8
    True
    """
