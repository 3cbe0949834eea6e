"""From members' raw scores to each row of the tables: calibration, the fusion of atlases, and the ensemble."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from bidsapp.core.arrays import Array, known_mean, shares
from bidsapp.core.options import Training
from bidsapp.learning.calibration import NETWORK_NOISE_SHARE, apply_line, averaging_gain, error_margins, fit_line
from bidsapp.learning.components import Component, Row, echoes
from bidsapp.learning.confounds import Adjustment
from bidsapp.learning.data import Samples
from bidsapp.learning.metrics import auc, correlation
from bidsapp.learning.predictions import Predictions
from bidsapp.learning.regression import residuals
from bidsapp.learning.targets import Target

ENSEMBLE = "ensemble"
FUSED = "fused"
VOTE = "vote"

SKILL_MARGIN = 2.0  # Over the root of the number of scans: about three standard errors of an AUC.
ECHO_WEIGHT = 0.5
MAX_LOG_ODDS = 30


def fold_ensemble(member_scores: Array, target: Target) -> Array:
    """The raw score of the members' mean estimate, over those (members x ...) that scored each scan."""
    if not target.continuous:
        member_scores = np.clip(member_scores, -MAX_LOG_ODDS, MAX_LOG_ODDS)
    return target.link(known_mean(np.moveaxis(target.response(member_scores), 0, -1)))


def with_brain(name: str) -> str:
    """The name of the row that joins the ensemble and a model of phenotypes."""
    return f"brain+{name}"


class Blend:
    """Calibrates and joins the components' raw scores (scans x components) for one outcome.

    The ensemble is a weighted mean of the standardised scores of the brain's components. A weight is
    (skill + margin) squared, where skill is out of fold and above chance. In a small cohort the skills are mostly
    noise, and the margin keeps the weights nearly equal unless one component is clearly the better. Beside
    `linear`, a network that starts from its ridge counts half, since it says much the same.

    Attributes
    ----------
    calibrated_
        Whether there were out-of-fold scores to calibrate on. Without, the ensemble is the mean estimate.
    threshold_
        The probability from which a scan is called positive, or the mean of a score. With calibration it is the
        training prevalence, which weighs both classes equally.
    lines_, ensemble_line_, fused_lines_, joint_lines_
        Slopes and intercept of each component, of the ensemble, of each model's fusion of atlases, and of the
        ensemble together with each model of phenotypes.
    """

    def __init__(self, components: Sequence[Component], target: Target) -> None:
        self.components = components
        self.target = target

    def fit(self, scores: Array, outcome: Array, skill: Array, protocol: Training) -> Self:
        """Learn from the training part's out-of-fold `scores`. `skill` is each component's, above chance."""
        self.weights_ = self._eligible().astype(float)
        has_scores = ~np.isnan(scores[:, self._eligible()]).all()
        self.calibrated_ = bool(protocol.calibrate == "platt" and has_scores)
        self.threshold_ = float(outcome.mean()) if self.calibrated_ or self.target.continuous else 0.5
        if not self.calibrated_:
            return self

        self.centres_ = np.nan_to_num(known_mean(scores.T))
        self.spreads_ = np.sqrt(np.nan_to_num(known_mean(np.square(scores - self.centres_).T))) + 1e-12
        margin = SKILL_MARGIN / np.sqrt(len(outcome))
        self.weights_ *= (np.fmax(skill, 0) + margin) ** 2
        for echo in echoes(self.components):
            self.weights_[self.components.index(echo)] *= ECHO_WEIGHT

        def line_of(combined: Array, weights: Array) -> Array:
            """For a `combined` score (scans x 1), which draws on the components with these weights."""
            gain = averaging_gain(combined[:, 0], outcome, protocol.inner_folds, self._own_noise(scores, weights))
            return fit_line(combined, outcome, self.target, gain)

        alone = np.eye(len(self.components))
        self.lines_ = np.array([line_of(scores[:, [index]], weights) for index, weights in enumerate(alone)])
        # Phenotypes are a handful of features, so one member knows nearly as much of them as all together.
        for column in self._phenotype_columns:
            self.lines_[column] = fit_line(scores[:, [column]], outcome, self.target)
        self.ensemble_line_ = line_of(self._pooled(scores), self.weights_)
        estimates = self._estimates(scores)
        self.fused_lines_ = np.array(
            [line_of(self._fused(estimates, columns), alone[columns].sum(axis=0)) for columns in self.fusions.values()]
        )
        self.joint_lines_ = np.array(
            [fit_line(self._joint(scores, column), outcome, self.target) for column in self._phenotype_columns]
        )
        return self

    def transform(self, scores: Array) -> dict[Row, Array]:
        """The estimate of each scan in each row, starting with the ensemble's."""
        response = self.target.response
        estimates = self._estimates(scores)
        atlases = list(dict.fromkeys(component.atlas for component in self.components if component.atlas))
        ensemble_atlas = atlases[0] if len(atlases) == 1 else FUSED
        rows: dict[Row, Array] = {}
        if self.calibrated_:
            rows[ENSEMBLE, ensemble_atlas] = response(apply_line(self.ensemble_line_, self._pooled(scores)))
        else:
            rows[ENSEMBLE, ensemble_atlas] = known_mean(estimates, self.weights_)

        for index, component in enumerate(self.components):
            rows[component.row] = estimates[:, index]
            name = component.model.name
            if name in self.fusions and index == self.fusions[name][-1]:
                line = self.fused_lines_[list(self.fusions).index(name)] if self.calibrated_ else np.array([1, 0])
                rows[name, FUSED] = response(apply_line(line, self._fused(estimates, self.fusions[name])))

        if self.calibrated_:
            for column, line in zip(self._phenotype_columns, self.joint_lines_, strict=True):
                name = with_brain(self.components[column].model.name)
                rows[name, ensemble_atlas] = response(apply_line(line, self._joint(scores, column)))
        return rows

    @property
    def fusions(self) -> dict[str, list[int]]:
        """The components of each model that is trained on several atlases."""
        columns: dict[str, list[int]] = {}
        for index, component in enumerate(self.components):
            columns.setdefault(component.model.name, []).append(index)
        return {name: some for name, some in columns.items() if len(some) > 1}

    @property
    def _phenotype_columns(self) -> list[int]:
        return [index for index, component in enumerate(self.components) if component.atlas is None]

    def _eligible(self) -> Array:
        """The ensemble takes the main models of the brain. Baselines join only if nothing else was trained."""
        of_brain = np.array([component.atlas is not None for component in self.components])
        main = of_brain & ~np.array([component.model.baseline for component in self.components])
        return np.asarray(main if main.any() else of_brain)

    def _own_noise(self, scores: Array, weights: Array) -> float:
        """The share of a weighted mean's variance that comes from networks' random starts, which they do not share."""
        weights = weights / weights.sum()
        is_noisy = np.array([component.model.starts_at_random for component in self.components])
        variance = np.nan_to_num(known_mean((scores - self.centres_) / self.spreads_, weights)).var()
        own = NETWORK_NOISE_SHARE * np.square(weights) @ is_noisy
        return float(min(own / max(variance, 1e-12), NETWORK_NOISE_SHARE))

    def _estimates(self, scores: Array) -> Array:
        if self.calibrated_:
            return self.target.response(scores * self.lines_[:, 0] + self.lines_[:, 1])
        return scores + self.threshold_ if self.target.continuous else self.target.response(scores)

    def _pooled(self, scores: Array) -> Array:
        return known_mean((scores - self.centres_) / self.spreads_, self.weights_)[:, None]

    def _fused(self, estimates: Array, columns: list[int]) -> Array:
        return self.target.link(known_mean(estimates[:, columns]))[:, None]

    def _joint(self, scores: Array, column: int) -> Array:
        return np.column_stack([self._pooled(scores), scores[:, column]])


class Combiner:
    """Turns raw scores (scans x components x outcomes) into the predictions of every row of the tables.

    Attributes
    ----------
    blends_
        One for each outcome.
    margins_
        For a score, what each row adds to its estimate for the ends of the prediction interval.
    """

    def __init__(self, components: Sequence[Component], target: Target) -> None:
        self.components = components
        self.target = target
        self.blends_ = [Blend(components, target) for _ in target.outcome_names]
        self.margins_: dict[Row, Array] = {}

    def fit(self, scores: Array, training: Samples, protocol: Training) -> Self:
        """Learn from the out-of-fold `scores` of the `training` scans."""
        skills = _skills(scores, training, adjusted=protocol.adjust != "none")
        for outcome, blend in enumerate(self.blends_):
            blend.fit(scores[..., outcome], training.outcomes[:, outcome], skills[outcome], protocol)
        if self.target.continuous:
            estimates = self.blends_[0].transform(scores[..., 0])
            self.margins_ = {row: error_margins(estimate, training.labels) for row, estimate in estimates.items()}
        return self

    @property
    def calibrated(self) -> bool:
        """Whether the estimates are calibrated."""
        return all(blend.calibrated_ for blend in self.blends_)

    @property
    def weights(self) -> Array:
        """Each component's share of the ensemble, averaged over the outcomes."""
        return known_mean(shares(np.array([blend.weights_ for blend in self.blends_])).T)

    def transform(self, scores: Array) -> dict[Row, Predictions]:
        """One repeat of predictions for each row. With three atlases or more, classes are also put to a `vote`."""
        by_outcome = [blend.transform(scores[..., outcome]) for outcome, blend in enumerate(self.blends_)]
        rows: dict[Row, Predictions] = {}
        for row in by_outcome[0]:
            if not all(row in estimates for estimates in by_outcome):
                continue
            rows[row] = self._predictions(row, np.column_stack([estimates[row] for estimates in by_outcome]))
            voters = self.blends_[0].fusions.get(row[0], [])
            if row[1] == FUSED and len(voters) > 2 and not self.target.continuous:
                calls = np.concatenate([rows[self.components[index].row].called for index in voters])
                rows[row[0], VOTE] = _voted(rows[row], calls)
        return rows

    def _predictions(self, row: Row, estimate: Array) -> Predictions:
        predictions = Predictions.unknown(1, *estimate.shape)
        thresholds = np.array([blend.threshold_ for blend in self.blends_])
        scored = ~np.isnan(estimate).any(axis=1)
        if self.target.continuous:
            predictions.low[0] = estimate[:, 0] + self.margins_[row][0]
            predictions.high[0] = estimate[:, 0] + self.margins_[row][1]
        elif len(thresholds) == 1:
            predictions.called[0, scored] = estimate[scored, 0] >= thresholds[0]
        else:
            # The class whose odds the scan raises most, so that a rare class is called as readily as a common one.
            raised = self.target.link(estimate[scored]) - self.target.link(thresholds)
            predictions.called[0, scored] = raised.argmax(axis=1)
            estimate = shares(estimate)
        predictions.estimate[0] = estimate
        return predictions


def _voted(fused: Predictions, calls: Array) -> Predictions:
    """`fused` with the call that most atlases (atlases x scans) make. Its own call breaks a tie."""
    labels = np.arange(np.nanmax(calls, initial=1) + 1)
    votes = (calls[..., None] == labels).sum(axis=0) + 0.5 * (fused.called[0, :, None] == labels)
    called = np.where(fused.scored, votes.argmax(axis=1), np.nan)
    return Predictions(fused.estimate, called, fused.low, fused.high)


def _skills(scores: Array, training: Samples, adjusted: bool) -> Array:
    """outcomes x components: AUC above 0.5, or half of r, which is on much the same scale."""
    outcomes = training.outcomes
    adjustment = Adjustment.of(training)
    skills = np.full((outcomes.shape[1], scores.shape[1]), np.nan)
    for outcome, component in np.ndindex(skills.shape):
        known = ~np.isnan(scores[:, component, outcome])
        score = scores[known, component, outcome]
        value = outcomes[known, outcome]
        if not known.any():
            continue
        if training.target.continuous:
            terms = adjustment.design[known] if adjusted else np.ones((len(score), 1))
            skills[outcome, component] = correlation(residuals(terms, score), residuals(terms, value)) / 2
        else:
            weights = adjustment.weights[known, outcome] if adjusted else None
            skills[outcome, component] = auc(score, value, weights) - 0.5
    return skills
