"""Each statistic against an independent library or a worked example."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics as reference
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from bidsapp.analysis import connectivity, curves, severity, statistics
from bidsapp.analysis.intervals import correlation_interval, share_interval
from bidsapp.analysis.performance import uses_confounds
from bidsapp.analysis.scoring import Scorer
from bidsapp.learning.predictions import Predictions
from tests.cohorts import SCORE, THREE, make_samples


def predictions_of(estimate, called=np.nan):
    predictions = Predictions.unknown(1, len(estimate), np.size(estimate[0]))
    predictions.estimate[0] = estimate.reshape(len(estimate), -1)
    predictions.called[0] = called
    return predictions


def scorer_of(samples, n_folds=1):
    return Scorer.of(samples, 1 + samples.groups[None] // 6 % n_folds, seed=0)


def scored(seed, count=120, decimals=8):
    random = np.random.default_rng(seed)
    labels = (np.arange(count) % 3 == 0).astype(int)
    return expit(labels + random.standard_normal(count) - 1).round(decimals), labels


@given(seed=st.integers(0, 999), decimals=st.sampled_from([1, 8]))
def test_metrics_equal_scikit_learns_under_any_weights(seed, decimals):
    probability, labels = scored(seed, decimals=decimals)
    called = (probability > 0.4).astype(int)
    weights = np.random.default_rng(seed).integers(1, 4, 120)
    site = np.arange(120) % 2
    scorer = replace(scorer_of(make_samples(labels, site)), weights=weights[:, None].astype(float))
    ours = scorer.draws(predictions_of(probability, called))
    given = {"sample_weight": weights}
    matched = weights * scorer.adjustment.weights[:, 0]
    by_site = [reference.roc_auc_score(labels, probability, sample_weight=weights * (site == k)) for k in (0, 1)]
    pairs = [(weights * (site == k)) @ labels * ((weights * (site == k)) @ (1 - labels)) for k in (0, 1)]
    expected = {
        "auc_adjusted": reference.roc_auc_score(labels, probability, sample_weight=matched),
        "auc": reference.roc_auc_score(labels, probability, **given),
        "auc_within_site": np.average(by_site, weights=pairs),
        "accuracy": reference.accuracy_score(labels, called, **given),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, called, **given),
        "sensitivity": reference.recall_score(labels, called, **given),
        "specificity": reference.recall_score(labels, called, pos_label=0, **given),
        "precision": reference.precision_score(labels, called, **given),
        "npv": reference.precision_score(labels, called, pos_label=0, **given),
        "f1": reference.f1_score(labels, called, **given),
        "brier": reference.brier_score_loss(labels, probability, **given),
    }
    assert {name: value[0] for name, value in ours.items()} == pytest.approx(expected)


def test_metrics_of_three_classes_equal_scikit_learns():
    labels = np.repeat([0, 1, 2], [50, 30, 20])
    probability = np.random.default_rng(0).dirichlet([1, 1, 1], 100) * 0.8 + 0.2 * THREE.outcomes(labels)
    called = probability.argmax(axis=1)
    ours = scorer_of(make_samples(labels, target=THREE)).summary(predictions_of(probability, called))
    assert ours["auc"].value == pytest.approx(reference.roc_auc_score(labels, probability, multi_class="ovr"))
    assert ours["accuracy"].value == pytest.approx(reference.accuracy_score(labels, called))
    assert ours["balanced_accuracy"].value == pytest.approx(reference.balanced_accuracy_score(labels, called))
    assert ours["f1"].value == pytest.approx(reference.f1_score(labels, called, average="macro"))


def test_metrics_of_a_score_equal_scikit_learns_and_a_partial_correlation():
    age, signal, noise = np.random.default_rng(0).standard_normal((3, 45))
    value = 20 + age + signal
    estimate = 20 + age + 0.5 * signal + noise
    ours = scorer_of(make_samples(value, confounds=age, target=SCORE)).summary(predictions_of(estimate))
    precision = np.linalg.inv(np.corrcoef([value, estimate, age]))
    assert ours["r_adjusted"].value == pytest.approx(-precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]))
    assert ours["r"][1:] == pytest.approx(stats.pearsonr(value, estimate).confidence_interval(), abs=0.06)
    assert ours["r"].value == pytest.approx(stats.pearsonr(value, estimate).statistic)
    assert ours["r2"].value == pytest.approx(reference.r2_score(value, estimate))
    assert ours["mae"].value == pytest.approx(reference.mean_absolute_error(value, estimate))


def test_the_headline_ignores_a_calibration_that_differs_between_folds():
    probability, labels = scored(0)
    scorer = scorer_of(make_samples(labels), n_folds=2)
    shifted = np.where(scorer.folds[0] == 1, probability / 10, probability)
    assert scorer.headline(predictions_of(shifted)) == scorer.headline(predictions_of(probability))


def test_undefined_metrics_are_nan_and_perfect_ones_keep_an_interval():
    labels = np.arange(20) % 2
    summary = scorer_of(make_samples(labels), 2).summary(predictions_of(0.1 + 0.1 * labels, 0))
    assert np.isnan(summary["precision"]).all()
    assert 0.3 < summary["auc"].ci_low < summary["auc"].value == summary["auc"].ci_high == 1


@given(hits=st.integers(0, 50))
def test_an_interval_at_the_binomial_error_is_wilsons(hits):
    share = hits / 50
    ours = share_interval(share, np.sqrt(share * (1 - share) / 50), 50)
    assert ours[1:] == pytest.approx(proportion_confint(hits, 50, method="wilson"))


def test_the_paired_bootstrap_agrees_with_delongs_variance():
    first, labels = scored(0, 400)
    second = expit(logit(first) + np.random.default_rng(1).standard_normal(400))
    wins = (first[labels == 1, None] > first[labels == 0]) * 1.0 - (second[labels == 1, None] > second[labels == 0])
    error = np.sqrt(sum(wins.mean(axis=1 - axis).var(ddof=1) / wins.shape[axis] for axis in (0, 1)))
    difference, _ = scorer_of(make_samples(labels)).difference(predictions_of(first), predictions_of(second), "auc")
    assert difference.value == pytest.approx(wins.mean())
    assert (difference.ci_high - difference.ci_low) / 3.92 == pytest.approx(error, rel=0.07)


def test_a_second_copy_of_every_scan_does_not_narrow_an_interval():
    probability, labels = scored(0)
    once, twice = (
        scorer_of(make_samples(labels[rows], groups=rows), 5).summary(predictions_of(probability[rows]))
        for rows in (np.arange(120), np.tile(np.arange(120), 2))
    )
    assert once["auc"] == pytest.approx(twice["auc"])


def test_a_calibration_slope_that_says_nothing_is_not_given():
    labels = np.arange(60) % 2
    noise = np.random.default_rng(0).standard_normal(60)
    assert np.isnan(statistics.calibration_line(expit(0.02 * noise), labels)).all()
    assert np.isnan(statistics.calibration_line(expit(4 * labels - 2 + noise), labels)).all()


def test_the_calibration_line_equals_statsmodels():
    probability, labels = scored(0)
    intercept, slope = sm.Logit(labels, sm.add_constant(logit(probability))).fit(disp=0).params
    assert statistics.calibration_line(probability, labels) == pytest.approx((slope, intercept))


def test_hosmer_lemeshow_by_hand():
    probability, labels = np.repeat([0.2, 0.7], 10), np.r_[np.arange(10) < 4, np.arange(10) < 6].astype(int)
    expected = stats.chisquare([4, 6, 6, 4], [2, 8, 7, 3]).statistic
    assert statistics.hosmer_lemeshow(probability, labels, groups=2) == pytest.approx((expected, np.exp(-expected / 2)))


def test_net_benefit_by_hand():
    probability, labels = np.array([0.9, 0.6, 0.3, 0.25, 0.1]), np.array([1, 0, 1, 0, 0])
    np.testing.assert_allclose(statistics.net_benefit(probability, labels, np.array([0.2, 0.5])), [(2 - 2 / 4) / 5, 0])


def test_curves_enclose_scikit_learns_areas():
    probability, labels = scored(0, 600)
    roc = curves.roc(probability, labels)
    assert np.trapezoid(roc["sensitivity"], roc["false_positive_rate"]) == pytest.approx(
        reference.roc_auc_score(labels, probability), abs=0.005
    )
    precision = curves.precision_recall(probability, labels)["precision"]
    assert precision.mean() == pytest.approx(reference.average_precision_score(labels, probability), abs=0.005)


def test_t_tests_over_folds():
    differences = np.array([0.02, 0.05, -0.01, 0.04, 0.03])
    plain = stats.ttest_1samp(differences, 0)
    assert statistics.resampled_t_test(differences) == pytest.approx(plain.pvalue)
    assert statistics.resampled_t_test(differences, 1 / 4) == pytest.approx(2 * stats.t.sf(plain.statistic / 1.5, 4))


@pytest.fixture
def regression():
    random = np.random.default_rng(0)
    covariates, y = random.standard_normal((80, 2)), random.integers(1, 5, 80).astype(float)
    return random.standard_t(3, (80, 6)) + 0.4 * y[:, None] * (np.arange(6) == 0) + covariates[:, :1], y, covariates


def test_partial_spearman_equals_the_inverse_of_scipys_rank_correlations(regression):
    X, y, covariates = regression
    rho, low, high, p = severity.partial_spearman(X, y, covariates).values()
    precision = np.linalg.inv(stats.spearmanr(np.c_[X[:, 0], y, covariates]).statistic)
    ranks = stats.rankdata(np.c_[X[:, 0], y, covariates], axis=0)
    assert rho[0] == pytest.approx(-precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]))
    assert p[0] == pytest.approx(sm.OLS(ranks[:, 0], sm.add_constant(ranks[:, 1:])).fit().pvalues[1])
    np.testing.assert_allclose(np.arctanh(high) - np.arctanh(low), 3.92 * np.sqrt(1.06 / 75), rtol=1e-4)


def test_huber_regression_equals_statsmodels(regression):
    X, y, covariates = regression
    fits = [sm.RLM(column, sm.add_constant(np.c_[y, covariates])).fit(conv="coefs") for column in X.T]
    slopes, _, p = severity.huber_regression(X, y, covariates).values()
    np.testing.assert_allclose(
        [slopes, p], [[fit.params[1] for fit in fits], [fit.pvalues[1] for fit in fits]], atol=1e-5
    )


def test_severity_finds_the_planted_edge_in_one_fdr_family(regression):
    X, y, covariates = regression
    table = severity.severity_table(X, tuple("abcd"), np.arange(4) == 0, y, covariates)
    assert (table.iloc[0]["region"], table.iloc[0]["other_region"], len(table)) == ("a", "b", 3)
    np.testing.assert_allclose(table["p_fdr"], multipletests(table["p"], method="fdr_bh")[1])


def test_the_site_effect_equals_scipys_anova(regression):
    X, sites, _ = regression
    np.testing.assert_allclose(
        connectivity.site_effect(X, sites)[1], stats.f_oneway(*(X[sites == k] for k in range(1, 5))).pvalue
    )


def test_the_share_of_negative_edges_by_hand():
    edges = np.array([np.r_[-1.0, -0.9, np.linspace(0.1, 0.5, 18)], np.linspace(0.1, 0.5, 20)])
    table = connectivity.negative_edges(
        edges, {"positive": np.arange(2) == 0, "negative": np.arange(2) == 1}
    ).set_index("sparsity")
    assert table.loc[[0.1, 0.2, 1.0], "positive"].tolist() == [1, 0.5, 0.1]
    assert not table["negative"].any()


def test_the_variance_is_doubled_unless_the_test_set_is_always_the_same():
    samples = make_samples(np.arange(4) % 2)
    designs = [[1, 1, 0, 0], [1, 1, 0, 0]], [[1, 1, 0, 0], [0, 0, 1, 1]], [[1, 1, 2, 2]]
    assert [Scorer.of(samples, np.array(folds), seed=0).factor for folds in designs] == [1, 2, 2]


def test_a_users_model_is_not_taken_for_that_of_the_confounds_by_its_name():
    assert uses_confounds(("confounds", None))
    assert uses_confounds(("brain+confounds", "AAL"))
    assert not uses_confounds(("noconfounds", "AAL"))


def test_a_correlations_interval_is_the_wider_of_the_bootstraps_and_fishers():
    fishers = np.tanh(np.arctanh(0.3) + np.array([-0.196, 0.196]))
    np.testing.assert_allclose(correlation_interval(0.3, error=0.01, count=100)[1:], fishers, atol=1e-4)
    assert correlation_interval(0.3, error=0.2, count=100).ci_high > fishers[1] + 0.1
