"""Tables of how well predictions did: overall, by class and by subgroup."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.analysis import statistics
from bidsapp.analysis.disclosure import shown_levels, shown_levels_of_some_classes
from bidsapp.analysis.intervals import Estimate
from bidsapp.analysis.scoring import Scorer
from bidsapp.core.arrays import Array, known_mean
from bidsapp.learning.components import CONFOUNDS, Row
from bidsapp.learning.data import Samples
from bidsapp.learning.ensemble import FUSED, with_brain
from bidsapp.learning.predictions import Predictions

METRIC_COLUMNS = ["metric", "value", "ci_low", "ci_high"]
USUAL_FACTORS = ("site", "sex", "age")
SUBGROUP_METRICS = ("auc_adjusted", "auc", "balanced_accuracy", "sensitivity", "specificity", "r_adjusted", "r", "mae")


def main_rows(rows: dict[Row, Any]) -> list[Row]:
    """One row per model: its fusion of atlases, or its only atlas."""
    return [(model, atlas) for model, atlas in rows if atlas == FUSED or (model, FUSED) not in rows]


def uses_confounds(row: Row) -> bool:
    """Whether a row's model is given the confounds, so that adjusting its predictions for them means nothing."""
    return row[0] in (CONFOUNDS.model.name, with_brain(CONFOUNDS.model.name))


def scored_repeats(predictions: Predictions, samples: Samples) -> Iterator[tuple[Array, Array]]:
    """The estimates and the outcomes (each scans x outcomes) of the scans that each repeat scored."""
    for estimate, scored in zip(predictions.estimate, predictions.scored, strict=True):
        if scored.any():
            yield estimate[scored], samples.outcomes[scored]


def metrics_table(rows: dict[Row, Predictions], scorer: Scorer) -> pd.DataFrame:
    """Every metric of every row. A value is the mean over repeats."""
    records = []
    for row, predictions in rows.items():
        summary = scorer.summary(predictions) | _without_intervals(predictions, scorer.samples)
        if uses_confounds(row):
            del summary[scorer.samples.target.headline]
        else:
            summary["effective_n"] = Estimate(scorer.effective_n(predictions))
        records += [(*row, name, *estimate) for name, estimate in summary.items()]
    return pd.DataFrame(records, columns=["model", "atlas", *METRIC_COLUMNS])


def _without_intervals(predictions: Predictions, samples: Samples) -> dict[str, Estimate]:
    found = []
    for estimate, outcomes in scored_repeats(predictions, samples):
        figures: dict[str, float] = {}
        if not samples.target.continuous:
            # With several classes, the probabilities of all classes are pooled.
            probability = estimate.ravel()
            truth = outcomes.ravel()
            slope, intercept = statistics.calibration_line(probability, truth)
            figures |= {"calibration_slope": slope, "calibration_intercept": intercept}
            prevalences = outcomes.mean(axis=0)
            if len(prevalences) == 1:
                statistic, p = statistics.hosmer_lemeshow(probability, truth)
                figures |= {"hosmer_lemeshow": statistic, "hosmer_lemeshow_p": p}
            figures["majority_rate"] = max(*prevalences, 1 - prevalences.sum())
        found.append(figures | {"n": len(estimate)})
    if not found:
        return {"n": Estimate(0)}
    return {name: Estimate(float(known_mean(np.array([one[name] for one in found], float)))) for name in found[0]}


def classes_table(rows: dict[Row, Predictions], scorer: Scorer) -> pd.DataFrame:
    """With several classes: the metrics of each class against the rest."""
    names = scorer.samples.target.outcome_names
    if len(names) == 1:
        return pd.DataFrame()
    records = []
    for row in main_rows(rows):
        for outcome, name in enumerate(names):
            summary = replace(scorer, outcome=outcome).summary(rows[row])
            if uses_confounds(row):
                del summary["auc_adjusted"]
            records += [(*row, name, metric, *estimate) for metric, estimate in summary.items()]
    return pd.DataFrame(records, columns=["model", "atlas", "class", *METRIC_COLUMNS])


def confusion_table(rows: dict[Row, Predictions], samples: Samples) -> pd.DataFrame:
    """How many scans of each class (`label`) were called each class (`predicted`), averaged over repeats."""
    classes = getattr(samples.target, "classes", ())
    records = []
    for row in main_rows(rows):
        called = rows[row].called
        if np.isnan(called).all():
            continue
        for label, call in np.ndindex(len(classes), len(classes)):
            count = ((samples.labels == label) & (called == call)).sum(axis=1).mean()
            records.append((*row, classes[label], classes[call], count))
    return pd.DataFrame(records, columns=["model", "atlas", "label", "predicted", "n"])


def subgroups_table(rows: dict[Row, Predictions], scorer: Scorer, factors: dict[str, Array]) -> pd.DataFrame:
    """Each model within each level of each factor. A level of None belongs to no subgroup."""
    records = []
    for factor, levels in factors.items():
        is_asked = factor not in USUAL_FACTORS
        for level in sorted(set(levels) - {None}, key=lambda level: (not str(level).startswith("under "), level)):
            members = np.asarray(levels == level)
            subgroup = scorer.within(_with_lacking_classes(members, scorer.samples) if is_asked else members)
            for row in main_rows(rows):
                count = int((rows[row].scored.any(axis=0) & members).sum())
                if uses_confounds(row) or not count:
                    continue
                summary = subgroup.summary(rows[row])
                records += [
                    (*row, factor, level, count, name, *summary[name]) for name in SUBGROUP_METRICS if name in summary
                ]
    return pd.DataFrame(records, columns=["model", "atlas", "factor", "level", "n", *METRIC_COLUMNS])


def _with_lacking_classes(members: Array, samples: Samples) -> Array:
    """A subgroup and everyone in the classes that it lacks: medicated patients are compared with all controls."""
    compared = members.copy()
    for in_class in samples.target.members(samples.labels).values():
        if not (members & in_class).any():
            compared |= in_class
    return compared


def subgroup_factors(samples: Samples, variables: dict[str, Array], asked: dict[str, Array]) -> dict[str, Array]:
    """Each scan's site, sex, third of the cohort by age, and level of each column that was `asked` for.

    A level is None where it is unknown. A numeric column is cut into thirds, and small levels are pooled.
    """
    factors = {"site": samples.sites} if len(set(samples.sites)) > 1 else {}
    usual = {name: variables[name] for name in ("sex", "age") if name in variables}
    for name, values in (usual | asked).items():
        if pd.isna(values).all():
            continue
        factors[name] = _thirds(values) if values.dtype.kind == "f" else values
    return {
        name: shown_levels(levels, samples) if name in USUAL_FACTORS else shown_levels_of_some_classes(levels, samples)
        for name, levels in factors.items()
    }


def _thirds(values: Array) -> Array:
    """Each value's third of the cohort, cut at round numbers."""
    low, high = (float(f"{cut:.2g}") if abs(cut) < 10 else round(cut) for cut in np.nanquantile(values, [1 / 3, 2 / 3]))
    names = np.array([f"under {low:g}", f"{low:g} to under {high:g}", f"{high:g} and over", None])
    return np.asarray(names[np.where(np.isnan(values), 3, np.digitize(values, [low, high]))])
