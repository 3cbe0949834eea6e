"""Score and explain new scans with every member of an exported model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bidsapp.analysis.maps import PersonMaps, for_cohort, person_maps
from bidsapp.analysis.validation import prediction_columns
from bidsapp.compute.parallel import run_tasks
from bidsapp.core.arrays import Array
from bidsapp.export.model import ExportedModel, Part
from bidsapp.learning.combat import MIN_ADAPTING_SCANS
from bidsapp.learning.data import Connectomes, Samples, identities
from bidsapp.learning.evidence import evidence_of, mean_evidence
from bidsapp.learning.features import NewSite
from bidsapp.learning.job_results import Evidence

EXPLAINED_AT_ONCE = 50
WORTH_WORKERS = 1000  # Scans times networks. Fewer are done before a worker has loaded PyTorch.


@dataclass(frozen=True)
class Task:
    """Some `members` of the part at `index`, for one outcome. `part` holds no other members."""

    index: int
    outcome: int
    members: range
    part: Part


def apply_model(
    model: ExportedModel,
    samples: Samples,
    connectomes: dict[str, Connectomes],
    new_site: NewSite,
    workers: int,
    explained: bool = True,
) -> tuple[Array, list[PersonMaps]]:
    """Raw scores (members x scans x parts x outcomes), NaN where a part cannot score a scan, and each part's maps."""
    tasks = _tasks(model)
    n_networks = sum(task.part.component.model.is_network for task in tasks)
    calls = [
        (number, task, samples, connectomes.get(task.part.component.atlas or ""), new_site, explained)
        for number, task in enumerate(tasks)
    ]
    done = sorted(run_tasks("Scoring", _apply, calls, workers if n_networks * len(samples) > WORTH_WORKERS else 1))

    n_members = max(task.members.stop for task in tasks)
    scores = np.full((n_members, len(samples), len(model.parts), len(model.target.outcome_names)), np.nan)
    evidence: dict[tuple[int, int], list[Evidence]] = {}
    for task, (_, values, found) in zip(tasks, done, strict=True):
        scores[task.members.start : task.members.stop, :, task.index, task.outcome] = values
        evidence.setdefault((task.index, task.outcome), []).extend(found)
    maps = []
    for (index, _), found in evidence.items():
        component = model.parts[index].component
        if found:
            regions = connectomes[str(component.atlas)].regions
            maps.append(person_maps(component, mean_evidence(found), regions, model.target, primary=True))
    return scores, maps


def calibrated_scans(model: ExportedModel, samples: Samples, new_site: NewSite) -> Array:
    """Where the threshold and the intervals hold: at a training site, or at one that ComBat could adapt to."""
    _, site, counts = np.unique(samples.sites, return_inverse=True, return_counts=True)
    adapted = (counts[site] >= MIN_ADAPTING_SCANS) & (new_site == "adapt" and model.corrects_sites)
    return np.asarray(np.isin(samples.sites, model.description.sites) | adapted)


def predictions_table(
    model: ExportedModel, member_scores: Array, samples: Samples, calibrated: Array, flags: list[str | None]
) -> pd.DataFrame:
    """A line for each scan in each row of the model, from the raw scores of `apply_model`."""
    spreads = model.spreads(member_scores)
    parts = []
    for row, predictions in model.combine(member_scores).items():
        columns = identities(samples) | {"site": samples.sites, "model": row[0], "atlas": row[1]}
        columns |= prediction_columns(predictions.called_only(calibrated), samples) | spreads[row]
        columns["calibrated"] = (calibrated & model.combiner.calibrated).astype(int)
        parts.append(pd.DataFrame(columns).assign(flags=flags))
    return pd.concat(parts, ignore_index=True)


def _tasks(model: ExportedModel) -> list[Task]:
    """A task for each network. Quick members share one, and so the preparation of their features."""
    tasks = []
    for index, part in enumerate(model.parts):
        for outcome, members in enumerate(part.members):
            size = 1 if part.component.model.is_network else max(len(members), 1)
            for first in range(0, len(members), size):
                only_these = replace(part, members=[members[first : first + size]])
                tasks.append(Task(index, outcome, range(first, first + size), only_these))
    return tasks


def _apply(
    number: int, task: Task, samples: Samples, connectomes: Connectomes | None, new_site: NewSite, explained: bool
) -> tuple[int, Array, list[Evidence]]:
    """Raw scores (members x scans), and each member's explanation by Grad-CAM or else by integrated gradients."""
    X, rows = task.part.features(samples, connectomes, new_site)
    scores = np.full((len(task.members), len(samples)), np.nan)
    found: list[Evidence] = []
    if not len(rows):
        return number, scores, found
    for place, member in enumerate(task.part.members[0]):
        scores[place, rows] = member.raw_score(X)
        if not explained or connectomes is None:
            continue
        pieces = []
        for first in range(0, len(rows), EXPLAINED_AT_ONCE):
            some = slice(first, first + EXPLAINED_AT_ONCE)
            explanations = member.explain(X[some])
            method = "gradcam" if "gradcam" in explanations else "ig"
            if method in explanations:
                piece = evidence_of(explanations[method], task.outcome, method)
                pieces.append((rows[some], replace(piece, edges=None, stretches=None)))
        if pieces:
            found.append(for_cohort(pieces, len(samples)))
    return number, scores, found
