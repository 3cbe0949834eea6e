import numpy as np
import pytest

from bidsapp.cli import app
from bidsapp.cohort.admission import Admission
from bidsapp.cohort.covariates import encode_like, side_by_side
from bidsapp.cohort.phenotypes import read_phenotypes
from bidsapp.core.errors import UsageError
from bidsapp.core.options import Study
from tests.cohort.cohorts_on_disk import cohort_from, reasons, scan
from tests.studies import people, write

MOTION = [0.05, 0.08, 0.11, 0.3, 0.07, 0.15, 0.25, 0.06, 0.09, 0.12, 0.1, 0.18] * 2
TABLE = people(24).assign(mean_fd=MOTION, drug=["ssri", "none", "snri", "none"] * 6)
IS_MALE = TABLE["sex"] == "male"


def test_by_default_age_sex_and_motion_are_controlled_for_and_combat_keeps_the_first_two(tmp_path):
    cohort = cohort_from(tmp_path, TABLE)
    assert cohort.confound_names == ["age", "sex", "mean FD"]
    np.testing.assert_array_equal(cohort.samples.confounds, np.column_stack([TABLE["age"], IS_MALE, MOTION]))
    np.testing.assert_array_equal(cohort.samples.covariates, np.column_stack([TABLE["age"], IS_MALE]))
    assert cohort.codings == {"age": None, "sex": ["female", "male"]}


@pytest.mark.parametrize(
    ("columns", "study", "names"),
    [
        ({}, {"covariates": ("none",)}, []),
        ({}, {"covariates": ("mean FD", "drug", "gender")}, ["mean FD", "drug", "sex"]),
        ({"sex": "F", "mean_fd": "n/a"}, {}, ["age"]),
        ({}, {"target": "age"}, ["sex", "mean FD"]),
        ({}, {"target": "mean_fd"}, ["age", "sex"]),
        ({"months": TABLE["age"] * 12}, {"target": "months"}, ["sex", "mean FD"]),
        ({"sex_code": IS_MALE + 1}, {"target": "sex_code", "positive": ("2",)}, ["age", "mean FD"]),
        ({"sex": ["F", "M"] * 12}, {}, ["age", "sex", "mean FD"]),
        ({}, {"predictors": ("age", "drug")}, ["sex", "mean FD"]),
    ],
)
def test_only_what_is_known_varies_and_is_not_the_target_is_controlled_for(tmp_path, columns, study, names):
    cohort = cohort_from(tmp_path, TABLE.assign(**columns), **study)
    assert cohort.confound_names == names
    assert cohort.samples.confounds.shape[1] == sum(len(confound.column_names) for confound in cohort.confounds)


def test_predictors_are_coded_alike_in_another_table(tmp_path):
    cohort = cohort_from(tmp_path, TABLE, predictors=("drug", "age"))
    assert cohort.samples.predictors[:3].tolist() == [[0, 1, 27], [0, 0, 34], [1, 0, 41]]
    write(tmp_path / "participants.tsv", "participant_id\tDrug\tage_years\nsub-1\tSNRI\t50\nsub-2\tlithium\t60\n")
    admission = Admission([scan("sub-1", mean_fd=0.1), scan("sub-2")], read_phenotypes(tmp_path, None), Study())
    predictors = side_by_side(encode_like(admission, cohort.predictor_codings), 2)
    np.testing.assert_array_equal(predictors, [[1, 0, 50], [np.nan, np.nan, 60]])
    confounds = side_by_side(encode_like(admission, cohort.confound_codings), 2)
    np.testing.assert_array_equal(confounds, [[np.nan, 0.1], [np.nan, np.nan]])


def test_no_effect_is_fitted_to_fewer_than_five_people(tmp_path):
    table = TABLE.assign(sex=["nonbinary", *TABLE["sex"][1:]], dose=[10, 20] + [0] * 22)
    sessions = [f"{person}_ses-{session}" for person in table["participant_id"] for session in "abcde"]
    cohort = cohort_from(tmp_path, table, sessions, covariates=("sex", "dose"))
    assert cohort.confound_codings == {"sex": ["female", "male"]}
    assert np.isnan(cohort.samples.confounds[:, 0]).tolist() == [True] * 5 + [False] * 115
    assert "nonbinary" not in " ".join(cohort.notes)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"covariates": ("group",)}, "cannot be a covariate"),
        ({"predictors": ("group",)}, "cannot be a predictor"),
        ({"predictors": ("code",)}, "cannot be a predictor"),
        ({"target": "age", "positive": (">=35",), "predictors": ("months",)}, "cannot be a predictor"),
        ({"predictors": ("age",), "covariates": ("age",)}, "in both"),
        ({"predictors": ("mean_fd",), "covariates": ("mean_fd",)}, "in both"),
    ],
)
def test_the_target_is_never_handed_to_the_model(tmp_path, study, message):
    with pytest.raises(UsageError, match=message):
        cohort_from(tmp_path, TABLE.assign(code=[1, 2] * 12, months=TABLE["age"] * 12), **study)


@pytest.mark.parametrize(
    ("flags", "limit", "left_out"),
    [
        ((), None, []),
        (("--max-mean-fd", "0.2"), 0.2, ["sub-04", "sub-07", "sub-16", "sub-19"]),
        (("--max-mean-fd", "0"), None, []),
    ],
)
def test_only_a_limit_that_is_asked_for_uses_the_tables_motion(tmp_path, flags, limit, left_out):
    study = app.parse([str(tmp_path), str(tmp_path / "out"), "group", *flags]).study
    cohort = cohort_from(tmp_path, TABLE, **vars(study))
    assert cohort.motion_limit == limit
    assert list(reasons(cohort)) == left_out


def test_measured_motion_comes_before_the_tables(tmp_path):
    scans = [scan(name, mean_fd=0.01 * number) for number, name in enumerate(TABLE["participant_id"])]
    cohort = cohort_from(tmp_path, TABLE, scans)
    assert cohort.motion_limit == 0.2
    np.testing.assert_allclose(cohort.samples.confounds[:, -1], 0.01 * np.arange(24))


def test_a_limit_that_cannot_be_applied_is_not_claimed(tmp_path):
    cohort = cohort_from(tmp_path, people(12), max_mean_fd=0.1)
    assert cohort.motion_limit is None
    assert "cannot be applied to 12 of 12" in cohort.notes[0]
