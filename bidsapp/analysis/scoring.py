"""Score the predictions of one cohort, always on the same bootstrap resamples, so that comparisons are paired."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from bidsapp.analysis import intervals
from bidsapp.analysis.intervals import Estimate
from bidsapp.core.arrays import Array
from bidsapp.learning import metrics
from bidsapp.learning.confounds import Adjustment
from bidsapp.learning.data import Samples
from bidsapp.learning.experiment import Experiment
from bidsapp.learning.predictions import Predictions
from bidsapp.learning.regression import residuals
from bidsapp.learning.splits import fold_of_each_scan

CORRELATIONS = ("r_adjusted", "r", "r_within_site")
UNBOUNDED = ("r2", "mae")


def standardised_within(folds: Array, scores: Array) -> Array:
    """Z-scores of `scores` (scans, or scans x columns) in each fold, since each fold's model has its own scale."""
    standard = np.zeros(scores.shape)
    for fold in np.unique(folds):
        here = scores[folds == fold]
        spread = here.std(axis=0)
        standard[folds == fold] = (here - here.mean(axis=0)) / np.where(spread > 1e-12, spread, np.inf)
    return standard


@dataclass(frozen=True)
class Scorer:
    """The metrics of a cohort's held-out predictions.

    The headline, `auc_adjusted` or `r_adjusted`, is as if people had been matched on site and the confounds. It
    compares only people who were scored by the same model, that is, within a test fold.

    Attributes
    ----------
    folds
        repeats x scans: the test fold of each scan.
    weights
        scans x draws: the cohort itself, then its bootstrap resamples. A subgroup is scored by giving others 0.
    factor
        By how much the variance of the bootstrap is too small.
    outcome
        If given, the one class that is scored against the rest.
    """

    samples: Samples
    adjustment: Adjustment
    folds: Array
    weights: Array
    factor: float
    outcome: int | None = None

    @classmethod
    def of(cls, samples: Samples, folds: Array, seed: int) -> Self:
        """For `samples` that all have a label, tested in `folds`."""
        weights = intervals.bootstrap_weights(samples.groups, np.random.default_rng([seed, 0, 4]))
        return cls(samples, Adjustment.of(samples), folds, weights, intervals.variance_factor(folds))

    @classmethod
    def for_experiment(cls, experiment: Experiment) -> Self:
        """For the held-out predictions of an experiment."""
        folds = fold_of_each_scan(experiment.tests, len(experiment.samples))
        return cls.of(experiment.samples, folds, experiment.protocol.seed)

    def within(self, members: Array) -> Self:
        """For a subgroup (a mask of scans), which keeps the adjustment of the whole cohort."""
        return replace(self, weights=self.weights * members[:, None])

    def without_intervals(self) -> Self:
        """A much quicker scorer."""
        return replace(self, weights=self.weights[:, :1])

    def draws(self, predictions: Predictions, only_headline: bool = False) -> dict[str, Array]:
        """Each metric, averaged over the repeats that scored anyone: its value, then its bootstrap draws."""
        measure = self._score_metrics if self.samples.target.continuous else self._class_metrics
        counted = predictions.scored & (self.weights[:, 0] > 0)
        repeats = np.flatnonzero(counted.any(axis=1)).tolist()
        if not repeats and self.samples.target.continuous:
            return dict.fromkeys((*CORRELATIONS, *UNBOUNDED), np.full(self.weights.shape[1], np.nan))
        repeats = repeats or [0]  # With nobody scored, every metric of classes comes out as NaN.
        found = [measure(predictions, repeat, np.flatnonzero(counted[repeat]), only_headline) for repeat in repeats]
        return {name: np.mean([one[name] for one in found], axis=0) for name in found[0]}

    def summary(self, predictions: Predictions, only_headline: bool = False) -> dict[str, Estimate]:
        """Each metric with its 95% interval."""
        scored = predictions.scored.any(axis=0) & (self.weights[:, 0] > 0)
        smallest_class = min(
            np.sum(rows & scored) for rows in self.samples.target.members(self.samples.labels).values()
        )
        n_people = len(np.unique(self.samples.participants[scored]))
        summary = {}
        for name, draws in self.draws(predictions, only_headline).items():
            value = float(draws[0])
            error = intervals.standard_error(draws[1:], self.factor)
            if name in CORRELATIONS:
                summary[name] = intervals.correlation_interval(value, error, max(n_people - 3, 1) / self.factor)
            elif name in UNBOUNDED:
                summary[name] = intervals.normal_interval(value, error)
            else:
                summary[name] = intervals.share_interval(value, error, smallest_class / self.factor)
        return summary

    def headline(self, predictions: Predictions) -> Estimate:
        """`auc_adjusted` or `r_adjusted`."""
        return self.summary(predictions, only_headline=True)[self.samples.target.headline]

    def effective_n(self, predictions: Predictions) -> float:
        """The effective sample size behind the headline of `predictions`."""
        return self.adjustment.effective_n(self.samples, np.asarray(predictions.scored.any(axis=0)))

    def difference(self, first: Predictions, second: Predictions, metric: str) -> tuple[Estimate, float]:
        """First minus second on the scans that both scored, and its two-sided p-value."""
        both = first.scored & second.scored
        only_headline = metric == self.samples.target.headline
        if not both.any():
            return Estimate(np.nan), np.nan
        draws = (
            self.draws(first.where(both), only_headline)[metric] - self.draws(second.where(both), only_headline)[metric]
        )
        error = intervals.standard_error(draws[1:], self.factor)
        p = float(2 * ndtr(-abs(draws[0]) / error)) if error > 0 else np.nan
        return intervals.normal_interval(float(draws[0]), error), p

    def _class_metrics(
        self, predictions: Predictions, repeat: int, rows: Array, only_headline: bool
    ) -> dict[str, Array]:
        """With several classes, the mean over each class against the rest."""
        outcomes = range(predictions.estimate.shape[2]) if self.outcome is None else [self.outcome]
        found = [self._one_class(predictions, repeat, rows, outcome, only_headline) for outcome in outcomes]
        means = {name: np.mean([one[name] for one in found], axis=0) for name in found[0]}
        if len(found) > 1 and not only_headline:
            called = predictions.called[repeat, rows]
            weights = self.weights[rows] * ~np.isnan(called)[:, None]
            means["accuracy"] = metrics.weighted_mean(called == self.samples.labels[rows], weights)
            means["balanced_accuracy"] = means["sensitivity"]
        return means

    def _one_class(
        self, predictions: Predictions, repeat: int, rows: Array, outcome: int, only_headline: bool
    ) -> dict[str, Array]:
        probability = predictions.estimate[repeat, rows, outcome]
        truth = self.samples.outcomes[rows, outcome]
        weights = self.weights[rows]
        matched = weights * self.adjustment.weights[rows, outcome, None]
        found = {"auc_adjusted": metrics.auc_within(self.folds[repeat, rows], probability, truth, matched)}
        if self.adjustment.determined[outcome]:
            found["auc_adjusted"][:] = np.nan
        if only_headline:
            return found
        called = predictions.called[repeat, rows]
        calls_this_class = self.samples.target.outcomes(called)[:, outcome]
        found["auc"] = metrics.ratio(*metrics.concordance(probability, truth, weights))
        found["auc_within_site"] = metrics.auc_within(self.samples.sites[rows], probability, truth, weights)
        found |= metrics.call_metrics(np.where(np.isnan(called), np.nan, calls_this_class), truth, weights)
        found["brier"] = metrics.weighted_mean((probability - truth) ** 2, weights)
        return found

    def _score_metrics(
        self, predictions: Predictions, repeat: int, rows: Array, only_headline: bool
    ) -> dict[str, Array]:
        estimate = predictions.estimate[repeat, :, 0]
        value = self.samples.labels
        weights = self.weights[rows]
        everyone = np.zeros(len(rows))

        # The partial correlation. The confounds are regressed out over all who were scored, also for a subgroup.
        scored = predictions.scored[repeat]
        standard = standardised_within(self.folds[repeat, scored], estimate[scored])
        left = np.full((len(value), 2), np.nan)
        left[scored] = residuals(self.adjustment.design[scored], np.column_stack([standard, value[scored]]))
        found = {"r_adjusted": metrics.correlation_within(everyone, left[rows, 0], left[rows, 1], weights)}
        if not self.adjustment.has_answer:
            found["r_adjusted"][:] = np.nan
        if only_headline:
            return found
        found["r"] = metrics.correlation_within(everyone, estimate[rows], value[rows], weights)
        found["r_within_site"] = metrics.correlation_within(
            self.samples.sites[rows], estimate[rows], value[rows], weights
        )
        found |= metrics.error_metrics(estimate[rows], value[rows], weights)
        low = predictions.low[repeat, rows]
        inside = (low <= value[rows]) & (value[rows] <= predictions.high[repeat, rows])
        found["interval_coverage"] = metrics.weighted_mean(inside, weights * ~np.isnan(low)[:, None])
        return found
