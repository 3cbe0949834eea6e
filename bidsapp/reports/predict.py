"""The report of the predict level: each person's score and, where there are labels, the external validation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bidsapp.analysis.maps import PersonMaps
from bidsapp.analysis.networks.regions import describe_regions
from bidsapp.core.arrays import Array
from bidsapp.core.errors import listing
from bidsapp.core.names import AnalysisFiles
from bidsapp.core.options import Recipe
from bidsapp.core.runtime import log
from bidsapp.derivatives.record import RunRecord
from bidsapp.export.flags import MEANINGS, seen_in_training
from bidsapp.export.model import ExportedModel
from bidsapp.export.new_cohort import UNSTATED_SITE
from bidsapp.learning.data import Samples
from bidsapp.learning.ensemble import ENSEMBLE
from bidsapp.learning.splits import smaller_class
from bidsapp.learning.targets import TwoClasses
from bidsapp.reports.cautions import SMALL_CLASS
from bidsapp.reports.figures.scores import scores
from bidsapp.reports.findings import metric_of
from bidsapp.reports.methods import signals_context
from bidsapp.reports.pages import Gallery, write_methods, write_page
from bidsapp.reports.performance import Performance, lead_name
from bidsapp.reports.wording import counted, with_interval

SHOWN_REGIONS = 3


@dataclass(frozen=True)
class Outcome:
    """Everything that the report of an applied model is written from.

    Attributes
    ----------
    flags, calibrated, validated
        Each array has a value for each scan.
    notes
        Cautions from before the scoring.
    records, recipe, motion_limit
        How the features of the scans were made, and the limit on mean FD in mm, which is 0 if there was none.
    """

    model: ExportedModel
    samples: Samples
    tables: dict[str, pd.DataFrame]
    curves: dict[str, pd.DataFrame]
    maps: list[PersonMaps]
    flags: dict[str, Array]
    calibrated: Array
    validated: Array
    notes: list[str]
    records: list[RunRecord]
    recipe: Recipe
    motion_limit: float

    @cached_property
    def ensemble(self) -> pd.DataFrame:
        """A line per scan. `estimate` is the score, or the probability of the positive or most probable class."""
        table = self.tables["predictions"]
        table = table[table["model"] == ENSEMBLE]
        estimate = table.filter(regex="^(prediction$|probability)").max(axis=1)
        table = table.assign(scan=self.samples.names, estimate=estimate)
        target = self.samples.target
        if isinstance(target, TwoClasses):
            for column in ("label", "predicted"):
                table[column] = table[column].astype(object).map(dict(enumerate(target.classes)))
        return table

    @property
    def weights(self) -> dict[tuple[str, str | None], float]:
        """The weight of each model on each atlas in the ensemble."""
        rows = [part.component.row for part in self.model.parts]
        return dict(zip(rows, self.model.combiner.weights, strict=True))

    @property
    def adapted(self) -> Array:
        """Which scans are of a new site whose correction was estimated from them."""
        return np.asarray(self.calibrated & self.flags["new_site"])

    @property
    def seen_in_training(self) -> int:
        """How many scans are of people who were in training, or of their relatives."""
        return int(seen_in_training(self.flags).sum())


def _site_cautions(outcome: Outcome) -> list[str]:
    sites = outcome.samples.sites
    notes = []
    uncalibrated = np.unique(sites[~outcome.calibrated])
    if len(uncalibrated):
        if outcome.samples.target.continuous:
            consequence = "their level may be shifted, so nobody there gets a prediction interval"
        else:
            consequence = "the threshold does not carry over, so nobody there is assigned to a class"
        note = (
            f"The scores are uncalibrated at sites that training never saw: {listing(uncalibrated)}. "
            f"They rank the people of one site, but {consequence}."
        )
        if UNSTATED_SITE in uncalibrated:
            known = listing(outcome.model.description.sites, 5)
            note += f" If an unstated site is one of training's ({known}), name it with --site."
        notes.append(note)
    if outcome.adapted.any():
        notes.append(
            f"The correction for {listing(np.unique(sites[outcome.adapted]))} was estimated from these unlabelled "
            "scans. That assumes a case mix like training's, and makes each score depend on who else is here."
        )
    familiar = np.unique(sites[~outcome.flags["new_site"]])
    if len(familiar) and outcome.model.description.format_version == 1:  # Later models know their data set.
        notes.append(
            f"Taken to be the training sites of the same names: {listing(familiar)}. "
            "For another scanner, give another name with --site."
        )
    return notes


def cautions(outcome: Outcome) -> list[str]:
    """What a reader must know before trusting the scores."""
    notes = list(outcome.notes)
    if outcome.seen_in_training:
        note = (
            f"{outcome.seen_in_training} scans are of people who were in training, or of their relatives. "
            "Their scores are too good, and they are left out of any validation."
        )
        if outcome.flags["training_id"].any():
            note += " If these are other people with the same IDs, name their site with --site."
        notes.append(note)
    notes += _site_cautions(outcome)
    if not outcome.model.combiner.calibrated:
        notes.append("This model was trained without calibration, so its probabilities are only scores at every site.")
    smaller = smaller_class(outcome.samples.subset(outcome.validated))
    if "metrics" in outcome.tables and smaller < SMALL_CLASS and not outcome.samples.target.continuous:
        notes.append(f"The smaller class has only {smaller} people, so the validation is uncertain.")
    if "metrics" not in outcome.tables and outcome.validated.any():
        notes.append(
            "There is no validation, as the labelled people who were not in training do not vary in the label."
        )
    return notes


def _who_was_scored(outcome: Outcome) -> str:
    target = outcome.samples.target
    ensemble = outcome.ensemble
    question = target.outcome_names[0] if target.continuous else target.title
    if len(ensemble) == 1:
        sentences = [f"{ensemble['scan'].iloc[0]}, with {ensemble['estimate'].iloc[0]:.2f} for {question}."]
    else:
        sentences = [f"{counted(ensemble['estimate'].count(), 'scan')}, for {question}."]
    if isinstance(target, TwoClasses) and ensemble["predicted"].count():
        called = ensemble["predicted"].dropna()
        sentences.append(f"Over the threshold: {(called == target.positive).sum()} of {len(called)}.")
    left_out = int((~outcome.tables["cohort"]["included"]).sum())
    if left_out:
        sentences.append(f"Without a score: {left_out}; see the cohort table.")
    return " ".join(sentences)


def answer(outcome: Outcome) -> dict[str, str]:
    """The boxes at the top of the report: a reply to each question."""
    target = outcome.samples.target
    doubts = [raised for name, raised in outcome.flags.items() if name != "new_site"]
    replies = {
        "Who was scored": _who_was_scored(outcome),
        "What to doubt": (
            f"From a site that training never saw: {np.sum(outcome.flags['new_site'])} of {len(outcome.samples)}. "
            f"With another flag: {np.any(doubts, axis=0).sum()}."
        ),
    }
    if "metrics" in outcome.tables:
        metrics = outcome.tables["metrics"]
        replies["How good here"] = (
            f"On {outcome.validated.sum()} labelled scans, with nothing refitted, {target.metric_name} is "
            f"{with_interval(metric_of(metrics, target.headline))} as if people had been matched on site and the known "
            f"covariates, and {with_interval(metric_of(metrics, target.pooled))} without that."
        )
    return replies


def _weightiest_map(outcome: Outcome) -> PersonMaps | None:
    weights = outcome.weights
    candidates = [one for one in outcome.maps if one.of_class is None]
    return max(candidates, key=lambda one: weights[one.model, one.atlas], default=None)


def _top_regions(maps: PersonMaps) -> list[str | None]:
    """For each scan, the regions with the largest evidence in either direction."""
    labels = describe_regions(maps.atlas, maps.regions, None)["label"].to_numpy()
    return [
        None if np.isnan(evidence).all() else ", ".join(labels[np.argsort(-np.abs(evidence))[:SHOWN_REGIONS]])
        for evidence in maps.people
    ]


def people_table(outcome: Outcome, maps: PersonMaps | None) -> pd.DataFrame:
    """A row per scan, with the regions that weighed most in `maps`."""
    ensemble = outcome.ensemble
    table = pd.DataFrame(
        {
            "scan": ensemble["scan"],
            "site": ensemble["site"],
            "prediction" if outcome.samples.target.continuous else "probability": ensemble["estimate"],
            "90% from": ensemble.get("prediction_low"),
            "to": ensemble.get("prediction_high"),
            "single models": [f"{row.lowest:.2f} to {row.highest:.2f}" for row in ensemble.itertuples()],
            "called": ensemble.get("predicted"),
            "label": ensemble.get("label"),
            "value": ensemble.get("value"),
            "flags": ensemble["flags"].astype("string").str.replace(",", ", "),
            "regions that weighed most": _top_regions(maps) if maps else None,
        }
    )
    return table.dropna(axis=1, how="all")


def flags_table(outcome: Outcome) -> pd.DataFrame:
    """Each flag that was raised, how often, and what it means."""

    def meaning(name: str) -> str:
        if name in MEANINGS:
            return MEANINGS[name]
        side, _, measure = name.partition("_")
        low, high = outcome.model.description.ranges[measure]
        limit = f"Under {low:g}" if side == "low" else f"Over {high:g}"
        return f"{limit}, which is outside the range of training."

    rows = [(name, raised.sum(), meaning(name)) for name, raised in outcome.flags.items() if raised.any()]
    return pd.DataFrame(rows, columns=["flag", "scans", "meaning"])


def _add_scores(gallery: Gallery, outcome: Outcome) -> None:
    target = outcome.samples.target
    ranked = outcome.ensemble.dropna(subset="estimate").sort_values("estimate", kind="stable")
    has_threshold = isinstance(target, TwoClasses) and outcome.calibrated.all()
    threshold = outcome.model.combiner.blends_[0].threshold_ if has_threshold else None
    gallery.add("scores", scores, ranked.filter(["scan", "label", "estimate", "lowest", "highest"]), threshold, target)


def write_report(files: AnalysisFiles, outcome: Outcome) -> str:
    """Write report.html, its figures and the methods. Returns the answer, for the terminal."""
    notes = cautions(outcome)
    for note in notes:
        log.warning("%s", note)
    members = [model for (model, _), weight in outcome.weights.items() if weight]
    gallery = Gallery(files)
    _add_scores(gallery, outcome)
    performance = None
    if "metrics" in outcome.tables:
        validated = outcome.samples.subset(outcome.validated)
        performance = Performance(outcome.tables, outcome.curves, validated, lead_name(members))
        performance.add_figures(gallery)

    replies = answer(outcome)
    about = outcome.model.description
    maps = _weightiest_map(outcome)
    models = {part.component.model.name: part.component.model for part in outcome.model.parts}
    context = signals_context(outcome.records, len(outcome.samples), outcome.recipe) | {
        "outcome": outcome,
        "about": about,
        "target": outcome.samples.target,
        "answer": replies,
        "cautions": notes,
        "tables": outcome.tables,
        "performance": performance,
        "people": people_table(outcome, maps),
        "maps": maps,
        "flags": flags_table(outcome),
        "atlases": {name: len(atlas.regions) for name, atlas in about.atlases.items()},
        "models": {name: models[name] for name in members},
        "motion_limit": outcome.motion_limit,
    }
    write_page(files.report, "predict.html", context | {"figures": gallery.save()})
    write_methods(files.folder, "predict_methods.md", context)
    return " ".join(f"{question}? {reply}" for question, reply in replies.items())
