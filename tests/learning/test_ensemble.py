import networkx
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import fractional_matrix_power, logm
from scipy.special import expit, logit

from bidsapp.analysis.statistics import calibration_line
from bidsapp.connectome.connectivity import correlation, fisher_z, strongest, to_edges, to_matrices
from bidsapp.core.options import Training
from bidsapp.learning.calibration import averaging_gain, error_margins, fit_line
from bidsapp.learning.components import CLINICAL, CONFOUNDS, Component
from bidsapp.learning.ensemble import Combiner, fold_ensemble
from bidsapp.learning.members import oversample
from bidsapp.learning.representations import ClusteringCoefficients, TangentSpace
from bidsapp.models.registry import choose_models
from tests.cohorts import SCORE, THREE, TWO, make_samples

LINEAR, NETWORK, SVM = choose_models(Training(models=("linear", "brainnetcnn", "svm")))


def combined(components, scores, labels, target=TWO, new_scores=None, **options):
    """`scores` are scans x components, or with several classes scans x components x classes."""
    scores = np.atleast_3d(scores)
    protocol = Training(**{"inner_folds": 1} | options)
    combiner = Combiner(components, target).fit(scores, make_samples(labels, target=target), protocol)
    return combiner.transform(scores if new_scores is None else np.atleast_3d(new_scores))


def test_a_fold_ensemble_is_the_mean_probability_of_those_who_scored():
    member_scores = logit([[0.2, np.nan, np.nan], [0.6, 0.9, np.nan]])
    np.testing.assert_allclose(expit(fold_ensemble(member_scores, TWO)), [0.4, 0.9, np.nan])


def test_uncalibrated_atlases_fuse_by_mean_probability_and_by_majority():
    scores = logit([[0.95, 0.4, 0.45], [0.9, np.nan, 0.3], [np.nan] * 3])
    rows = combined([Component(NETWORK, atlas) for atlas in "ABC"], scores, [0, 1, 0], calibrate="none")
    np.testing.assert_allclose(rows["brainnetcnn", "fused"].estimate[0, :, 0], [0.6, 0.6, np.nan])
    np.testing.assert_allclose(rows["brainnetcnn", "fused"].called[0], [1, 1, np.nan])
    np.testing.assert_allclose(rows["brainnetcnn", "vote"].called[0], [0, 1, np.nan])


@pytest.fixture(scope="module")
def truth():
    """True log-odds as the sum of two independent halves, and labels drawn from them."""
    random = np.random.default_rng(0)
    halves = random.normal(-0.5, 1, (20_000, 2))
    return halves, expit(halves.sum(axis=1)), (random.random(20_000) < expit(halves.sum(axis=1))).astype(int)


def test_a_network_that_starts_from_the_ridge_counts_half_only_beside_it(truth):
    halves, _, labels = truth
    (amplitude,) = choose_models(Training(models=("amplitude",)))
    for other, expected in ((LINEAR, [2 / 3, 1 / 3]), (amplitude, [1 / 2, 1 / 2])):
        combiner = Combiner([Component(other, "A"), Component(NETWORK, "A")], TWO)
        combiner.fit(halves[:, [0, 0], None], make_samples(labels), Training())
        np.testing.assert_allclose(combiner.weights, expected)


def test_the_ensemble_is_calibrated_and_ignores_noise_baselines_and_gaps(truth):
    halves, probability, labels = truth
    scores = np.c_[7 * halves.sum(axis=1) + 3, np.random.default_rng(1).standard_normal(20_000), labels, labels]
    scores[::2, 1] = np.nan
    components = [Component(LINEAR, "A"), Component(NETWORK, "A"), Component(SVM, "A"), CONFOUNDS]
    ensemble = combined(components, scores, labels)["ensemble", "A"]
    np.testing.assert_allclose(ensemble.estimate[0, :, 0], probability, atol=0.02)
    np.testing.assert_array_equal(ensemble.called[0], ensemble.estimate[0, :, 0] >= labels.mean())


def test_a_fusion_of_atlases_is_not_under_confident(truth):
    halves, _, labels = truth
    rows = combined([Component(LINEAR, atlas) for atlas in "AB"], halves, labels, new_scores=halves[10_000:])
    slope, _ = calibration_line(rows["linear", "fused"].estimate[0, :, 0], labels[10_000:])
    assert slope == pytest.approx(1, abs=0.05)


def test_brain_and_clinical_data_together_give_the_true_probability(truth):
    halves, probability, labels = truth
    rows = combined([Component(LINEAR, "A"), CLINICAL], halves, labels)
    np.testing.assert_allclose(rows["brain+clinical", "A"].estimate[0, :, 0], probability, atol=0.02)
    np.testing.assert_allclose(rows["ensemble", "A"].estimate, rows["linear", "A"].estimate)


def test_a_rare_class_is_called_as_readily_as_a_common_one():
    labels = np.repeat([0, 1, 2], [3000, 600, 300])
    scores = 1.5 * THREE.outcomes(labels) + np.random.default_rng(0).standard_normal((3900, 3))
    ensemble = combined([Component(LINEAR, "A")], scores[:, None], labels, THREE)["ensemble", "A"]
    assert np.ptp([np.mean(ensemble.called[0, labels == label] == label) for label in range(3)]) < 0.1


def test_prediction_intervals_cover_nine_in_ten_of_skewed_errors():
    random = np.random.default_rng(0)
    scores = random.standard_normal((6000, 1))
    values = 20 + 5 * scores[:, 0] + random.exponential(4, 6000)
    rows = combined([Component(LINEAR, "A")], scores[:3000], values[:3000], SCORE, scores[3000:])
    assert np.mean(values[3000:] < rows["ensemble", "A"].low) == pytest.approx(0.05, abs=0.02)
    assert np.mean(values[3000:] > rows["ensemble", "A"].high) == pytest.approx(0.05, abs=0.02)
    assert np.isnan(error_margins(np.zeros(18), values[:18])).all()


def estimated_and_true_gain(X, outcome, n_training, continuous):
    """Five members are trained on the first rows. The true gain is how much less their mean varies on the others."""
    fold = np.where(np.arange(len(X)) < n_training, np.arange(len(X)) % 5, -1)
    scores = []
    for member in range(5):
        fitting = (fold >= 0) & (fold != member)
        scores.append(LINEAR.make(continuous=continuous).fit(X[fitting], outcome[fitting]).raw_score(X))
    scores = np.array(scores)
    out_of_fold = scores[fold[:n_training], np.arange(n_training)]
    unseen = scores[:, n_training:]
    return averaging_gain(out_of_fold, outcome[:n_training], 5, 0), unseen.var(axis=1).mean() / unseen.mean(
        axis=0
    ).var()


def test_without_a_signal_averaging_five_members_removes_a_fifth_of_the_variance():
    random = np.random.default_rng(0)
    X = random.standard_normal((1400, 1500), np.float32)
    assert estimated_and_true_gain(X, np.arange(1400) % 2, 400, False) == pytest.approx((1.25, 1.25), abs=0.04)


@pytest.mark.parametrize("column", ["Age", "WISC_FSIQ"])
def test_the_gain_from_averaging_holds_on_a_cohort_that_it_was_not_measured_on(shared_data, column):
    pack = np.load(shared_data / "cni/rois_aal.npz")
    runs = np.split(pack["steps"], np.cumsum(pack["lengths"])[:-1])
    values = pd.read_csv(shared_data / "cni/phenotypic.csv").set_index("Subj").loc[pack["ids"], column].to_numpy()
    edges = np.array([fisher_z(to_edges(correlation(run.astype(float)))) for run in runs])
    X = np.nan_to_num(TangentSpace().fit(edges[:300]).transform(edges))
    known = ~np.isnan(values)
    estimated, true = estimated_and_true_gain(X[known], values[known], 300, continuous=True)
    assert estimated == pytest.approx(true, abs=0.07)


def test_calibration_survives_separation_and_never_reverses_a_ranking():
    labels = np.arange(20) % 2
    slope, intercept = fit_line(labels[:, None] * 2.0 - 1, labels, TWO)
    assert expit(slope + intercept) == pytest.approx(11 / 12)
    assert fit_line(-1.0 * labels[:, None], labels, TWO)[0] > 0


def test_smote_works_with_fewer_people_than_neighbours():
    X, labels = np.arange(12.0)[:, None], (np.arange(12) < 3).astype(int)
    more, balanced = oversample(X, labels, seed=0)
    assert np.bincount(balanced).tolist() == [9, 9]
    assert more[balanced == 1].max() <= 2


def test_tangent_vectors_are_the_matrix_logarithm_at_the_training_mean():
    r = correlation(np.random.default_rng(0).standard_normal((6, 5, 8)))  # Fewer volumes than regions.
    shrunk, edges = (r + np.eye(8)) / 2, fisher_z(to_edges(r))
    whitening = fractional_matrix_power(shrunk[:4].mean(axis=0), -0.5)
    expected = [to_edges(logm(whitening @ matrix @ whitening)) for matrix in shrunk]
    np.testing.assert_allclose(TangentSpace(0.5).fit(edges[:4]).transform(edges), expected, atol=1e-5)


def test_clustering_coefficients_equal_networkx():
    edges = np.random.default_rng(0).standard_normal((1, 190))
    expected = networkx.clustering(networkx.from_numpy_array(to_matrices(strongest(edges[0], 0.3))))
    np.testing.assert_allclose(ClusteringCoefficients().transform(edges)[0], list(expected.values()), atol=1e-6)
