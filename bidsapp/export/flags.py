"""Reasons to doubt the score of a new scan. Each flag is an array with a boolean per scan."""

from pathlib import Path

import numpy as np

from bidsapp.core.arrays import Array
from bidsapp.export.model_file import ModelDescription
from bidsapp.export.new_cohort import UNSTATED_SITE, NewCohort
from bidsapp.export.training_record import person_hash, read_training_record, scan_hashes
from bidsapp.learning.data import Connectomes
from bidsapp.learning.features import large_sites

# The other measures are flagged on either side.
_ONLY_TOO_HIGH = ("mean_fd", "lost_edges")
_ONLY_TOO_LOW = ("kept_volumes", "typicality")

MEANINGS = {
    "training_scan": "The model was trained on this very scan, so its score is too good.",
    "training_id": "The model was trained on someone with this ID at this site or in this data set.",
    "training_relative": "The same person, a relative or a copy of this scan was in training.",
    "training_possible": "This scan is from training's own data set, and there is no training.json to rule it out.",
    "new_site": "Training never saw this site.",
    "missing_covariate": "The site correction used the training mean in place of a covariate.",
    "missing_predictor": "The clinical model used the training mean in place of a predictor, or gave no score.",
    "partial_ensemble": "Some of the models could not score this scan, as when no window fits in it.",
    "duplicate": "Another scan here has the same signals.",
}


def seen_in_training(flags: dict[str, Array]) -> Array:
    """Which scans are of people who were in training, or of their relatives."""
    return np.asarray(np.any([raised for flag, raised in flags.items() if flag.startswith("training")], axis=0))


def _may_be_from_training(description: ModelDescription, cohort: NewCohort) -> Array:
    """Scans of training's data set, but for those of a site that is too large for the model not to have named it."""
    samples = cohort.samples
    unseen_sites = set(large_sites(samples)) - {*description.sites, UNSTATED_SITE}
    return np.asarray(cohort.in_training_dataset & ~np.isin(samples.sites, list(unseen_sites)))


def training_flags(
    model: Path, description: ModelDescription, cohort: NewCohort, connectomes: dict[str, Connectomes]
) -> dict[str, Array]:
    """Which scans the model in the folder `model` has learnt from, or may have. None of them may validate it."""
    samples = cohort.samples
    record = read_training_record(model, description)
    flags = {name: np.zeros(len(samples), bool) for name in MEANINGS if name.startswith("training")}
    if record is None:
        return flags | {"training_possible": _may_be_from_training(description, cohort)}

    hashes = set(record.hashes)
    same_scan = np.zeros(len(samples), bool)
    for one_atlas in connectomes.values():
        same_scan |= [scan in hashes for scan in scan_hashes(one_atlas, record.salt)]
    people = zip(cohort.places, samples.participants.tolist(), strict=True)
    same_id = np.array([person_hash(place, participant, record.salt) in hashes for place, participant in people])
    seen = same_scan | same_id
    return flags | {
        "training_scan": same_scan,
        "training_id": same_id & ~same_scan,
        "training_relative": np.isin(samples.groups, samples.groups[seen]) & ~seen,
    }


def range_flags(measures: dict[str, Array], ranges: dict[str, tuple[float, float]]) -> dict[str, Array]:
    """Flags such as high_age or low_typicality_AAL. What is unknown, here or in training, is not flagged."""
    flags = {}
    for name, values in measures.items():
        if name not in ranges:
            continue
        lowest, highest = ranges[name]
        if not name.startswith(_ONLY_TOO_HIGH):
            flags[f"low_{name}"] = values < lowest
        if not name.startswith(_ONLY_TOO_LOW):
            flags[f"high_{name}"] = values > highest
    return flags


def flag_names(flags: dict[str, Array]) -> list[str | None]:
    """The flags of each scan, separated by commas; None for a scan that has none."""
    names = np.array(list(flags))
    raised_by_scan = np.transpose(list(flags.values()))
    return [",".join(names[raised]) or None for raised in raised_by_scan]
