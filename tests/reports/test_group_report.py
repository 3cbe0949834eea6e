"""The pages and texts of the group and predict levels, on tiny studies in which regions 1 to 3 carry the effect."""

import html
import re

import numpy as np
import pytest

from bidsapp.core.options import Training
from bidsapp.learning.components import Component
from bidsapp.models.registry import MODELS, choose_models
from bidsapp.reports.methods import halved_models, model_in_detail, model_in_words
from bidsapp.reports.references import Citations, known_references
from tests.studies import QUICK, people, read, restdx, signals, write, write_series

REGIONS = [f"{network}_{number}" for network in ("Default", "Vis", "SomMot", "Cont") for number in (1, 2, 3)]
HOSTILE = "<b>SSRI</b>"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    bids = tmp_path_factory.mktemp("bids")
    output = tmp_path_factory.mktemp("output")
    random = np.random.default_rng(0)
    table = people(60)
    patient = (table["group"] == "MDD").to_numpy()
    table["hamd"] = (15 * patient + random.uniform(0, 8, 60)).round(1)
    table["kind"] = np.where(patient, "MDD", np.where(np.arange(60) < 30, "bipolar", "control"))
    table["coin"] = random.permutation(["heads", "tails"] * 30)
    table["drug"] = np.where(patient & (np.arange(60) < 24), HOSTILE, "none")
    table.loc[1, "drug"] = HOSTILE  # One control.
    table["bmi"] = np.where(patient | (np.arange(60) < 12), 20 + np.arange(60) / 10, np.nan)
    table["mean_fd"] = random.uniform(0.05, 0.15, 60) + 0.02 * patient
    write(bids / "dataset_description.json", {"Name": "Tiny study", "BIDSVersion": "1.11.0"})
    write(bids / "participants.tsv", table)
    for row in table.itertuples():
        write_series(bids, f"{row.participant_id}_task-rest", signals(row.Index, row.group == "MDD"), REGIONS)
    restdx(bids, output, "participant")
    return bids, output


def analyse(study, name, *options):
    restdx(*study, "group", *QUICK, "--name", name, *options)
    return study[1] / "group" / name


@pytest.fixture(scope="module")
def diagnosis(study):
    return analyse(study, "diagnosis", "--subgroups", "drug", "--describe", "bmi")


def words(folder):
    """The text of a page, without its tags and pictures."""
    return " ".join(
        html.unescape(
            re.sub(r"<style>.*</style>|<[^>]*>", " ", (folder / "report.html").read_text(), flags=re.S)
        ).split()
    )


def assert_methods_are_prose_with_their_references(folder):
    text, references = (folder / "methods.md").read_text().split("## References")
    assert not re.search(r"\w = |_|\{|None|nan| [,.]", text)
    cited = set(re.findall(r"([A-Z][\w-]+)(?: et al\.| and \w+)?, (\d{4})", text))
    listed = set(re.findall(r"^([\w-]+),.*?\((\d{4})\)", references, flags=re.M))
    assert cited == listed
    assert len(re.findall(r"^@", (folder / "references.bib").read_text(), flags=re.M)) == len(listed) > 2


def test_the_planted_connections_and_their_network_lead_the_report(diagnosis):
    found = read(diagnosis, "*_differences.tsv").query("p_fwe < 0.05 and effect > 0")
    assert set(found["region"]) | set(found["other_region"]) == set(REGIONS[:3])
    assert list(found.columns[:8]) == ["atlas", "region", "other_region", "effect", "p", "q", "p_fwe", "component"]
    text = words(diagnosis)
    assert "3 are stronger" in text
    assert text.index("the clearest is within default: stronger") < text.index("Table 1")


def test_the_matrices_are_in_the_order_of_the_networks_and_hold_the_tables_values(diagnosis):
    edges = read(diagnosis, "*_differences.tsv")
    for label, column in (("effect", "effect"), ("meanpositive", "mean"), ("meannegative", "mean_others")):
        matrix = read(diagnosis, f"atlas-tiny_desc-{label}_relmat.tsv").set_index("region")
        assert list(matrix) == REGIONS[3:] + REGIONS[:3]
        values = [matrix.loc[row.region, row.other_region] for row in edges.itertuples()]
        assert values == pytest.approx(edges[column].tolist(), abs=1e-4)


def test_one_model_is_not_also_shown_as_an_ensemble_and_its_legend_has_its_auc(diagnosis):
    assert "ensemble" not in words(diagnosis)
    auc = read(diagnosis, "*_metrics.tsv").query("model == 'ensemble' and metric == 'auc'")["value"].item()
    assert f"linear: {auc:.2f}" in (diagnosis / "figures" / "roc.svg").read_text()


def test_medicated_patients_are_compared_with_all_controls_and_one_medicated_control_stays_hidden(study, diagnosis):
    drug = read(study[0] / "participants.tsv").set_index("participant_id")["drug"]
    scans = read(diagnosis, "*_predictions.tsv").query("model == 'ensemble'").set_index("participant_id")
    medicated = scans["probability"][(scans["label"] == 1) & (drug == HOSTILE)].to_numpy()
    controls = scans["probability"][scans["label"] == 0].to_numpy()

    rows = read(diagnosis, "*_subgroups.tsv").query("model == 'ensemble' and level == @HOSTILE").set_index("metric")
    assert rows.loc["auc", ["n", "value"]].tolist() == pytest.approx([12, np.mean(medicated[:, None] > controls)])
    assert read(diagnosis, "*_demographics.tsv").query("variable == 'drug'")["negative"].isna().all()
    assert HOSTILE in words(diagnosis)


def test_table_1_has_the_columns_asked_for_with_their_missing_counts(diagnosis):
    assert re.search(r"bmi 22.9 ± \S+ 20.6 ± \S+ \(n = 6\) .*? \(missing\) 0 24", words(diagnosis))


def test_the_quality_table_has_each_class_motion(study, diagnosis):
    expected = read(study[0] / "participants.tsv").groupby("group")["mean_fd"].median()
    rows = read(diagnosis, "*_quality.tsv").query("measure == 'Mean FD (mm)' and site == 'everyone'")
    assert rows.set_index("class")["median"].to_dict() == pytest.approx(expected.to_dict())


def test_coin_flips_say_that_nothing_was_found(study):
    text = words(analyse(study, "coin", "--target", "coin", "--positive", "heads", "--skip-final-fit"))
    assert "Nothing was found" in text
    assert "The clearest" not in text


def test_a_score_gets_slopes_and_methods_for_both_levels(study):
    folder = analyse(study, "score", "--target", "hamd", "--where", "age < 38")
    assert "stronger with higher hamd" in words(folder)
    assert_methods_are_prose_with_their_references(folder)

    restdx(*study, "predict", "--model", folder, "--where", "age >= 38", "--name", "score")
    applied = study[1] / "predict" / "score"
    assert "predicted hamd" in (applied / "methods.md").read_text()
    assert_methods_are_prose_with_their_references(applied)
    assert all("as wide as Fisher's" in (one / "methods.md").read_text() for one in (folder, applied))


def test_three_classes_are_each_tested_against_the_rest(study):
    folder = analyse(study, "three", "--target", "kind", "--skip-final-fit")
    networks = read(folder, "*_networks.tsv").query("network == other_network == 'default'").set_index("class")
    assert np.sign(networks["effect"]).to_dict() == {"MDD": 1, "bipolar": -1, "control": -1}
    assert re.search("3 are stronger[^.]* in MDD than in the rest", words(folder))
    assert_methods_are_prose_with_their_references(folder)


def test_the_methods_of_two_classes_are_prose(diagnosis):
    assert_methods_are_prose_with_their_references(diagnosis)


@pytest.mark.parametrize("form", ["default", "paper"])
def test_every_model_is_described_in_words_and_both_papers_are_cited(form):
    cite = Citations()
    for model in choose_models(Training(models=tuple(MODELS), form=form)):
        text = f"{model_in_words(model, cite)}. {model_in_detail(model, 8 if model.is_network else None)}"
        assert not re.search(r"set to|own model|=|True|False", text)
        assert ("Training stopped" in text) == bool(model.hyperparameters.get("patience"))
    assert {"xia2023", "brainnetcnn_ideation", "kawahara2017"} <= cite.cited.keys()


def test_the_methods_name_the_networks_that_count_half(study):
    options = "--models", "linear", "brainnetcnn", "--epochs", 1, "--skip-final-fit"
    folder = analyse(study, "halved", *options)
    assert "The weight of brainnetcnn was then halved" in (folder / "methods.md").read_text()


@pytest.mark.parametrize("names", [("brainnetcnn", "cpm"), ("linear", "brainnetcnn:random", "mlp")])
def test_no_weight_is_called_halved_without_linear_or_for_a_random_start(names):
    assert not halved_models([Component(model, "AAL") for model in choose_models(Training(models=names))])


def test_every_reference_makes_bibtex_with_balanced_braces():
    for key, reference in known_references().items():
        entry = reference.bibtex(key)
        assert entry.count("{") == entry.count("}")
        assert f"title = {{{{{reference.title}}}}}," in entry
