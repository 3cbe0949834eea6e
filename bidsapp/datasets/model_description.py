"""What an exported model says of its target, its signals and its cohort, and whether new features fit it."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp import __version__
from bidsapp.arrays import Array
from bidsapp.connectome.atlas_sources import expand_datasets
from bidsapp.connectome.atlases import Atlas, atlas_name
from bidsapp.datasets import features
from bidsapp.datasets.cohort import SITE_COLUMNS, Cohort, mean_motion, named_or_usual
from bidsapp.datasets.columns import numbers
from bidsapp.datasets.connectomes import regions_of
from bidsapp.datasets.model_file import Description, model_folder, read_description
from bidsapp.datasets.outputs import AtlasFiles
from bidsapp.datasets.phenotypes import Phenotypes, categories, positive_rule
from bidsapp.datasets.recipes import recipe_changes, recipe_from
from bidsapp.datasets.scans import FROM_IMAGES, Scan, choose_atlases, origin_of
from bidsapp.errors import BadDataError, RestdxError, UsageError, listing
from bidsapp.learning.data import Connectomes
from bidsapp.learning.familiarity import connectivity_measures, person_hash, scan_hashes, usual_range
from bidsapp.options import Recipe, Settings
from bidsapp.runtime import log
from bidsapp.storage import digest, read_json

WINDOW_RECIPE = ("window", "stride", "edge_density")


def dataset_name(bids_dir: Path) -> str:
    try:
        return str(read_json(bids_dir / "dataset_description.json").get("Name"))
    except RestdxError:  # BIDS_DIR may hold just the phenotypes.
        return ""


def scan_measures(scans: list[Scan], phenotypes: Phenotypes, numeric: dict[str, Array]) -> dict[str, Array]:
    """Motion, length and TR of each scan, and its `numeric` covariates; NaN where unknown."""
    records = [[record for _, record in scan.runs] for scan in scans]
    return {
        "mean_fd": mean_motion(scans, phenotypes),
        "kept_volumes": np.array([sum(record["KeptVolumes"] for record in runs) for runs in records], float),
        "repetition_time": np.array([runs[0].get("RepetitionTime") or np.nan for runs in records], float),
    } | numeric


def _target(cohort: Cohort, positive: tuple[str, ...]) -> dict[str, Any]:
    """A rule is kept as a rule: the scores that met it are people's data."""
    values, labels = categories(cohort.phenotypes.column(cohort.target)), cohort.samples.labels
    by_rule = positive_rule(positive) and positive[0] not in set(values)
    return {
        "Column": cohort.target,
        "Positive": cohort.positive,
        "Negative": cohort.negative,
        "PositiveValues": list(positive) if by_rule else sorted(set(values[labels == 1])),
        "NegativeValues": [] if by_rule else sorted(set(values[labels == 0])),
    }


def describe_training(
    settings: Settings, recipe: Recipe, cohort: Cohort, connectomes: dict[str, Connectomes]
) -> Description:
    study, samples, phenotypes = settings.study, cohort.samples, cohort.phenotypes
    numeric = {
        name: numbers(phenotypes.column(name), phenotypes.source)
        for name, levels in cohort.codings.items()
        if levels is None
    }
    measures = scan_measures(cohort.scans, phenotypes, numeric)
    salt, name = digest([one.static_checksum for one in connectomes.values()]), dataset_name(settings.bids_dir)
    hashes: set[str | None] = set()
    for site, person in zip(samples.sites.tolist(), samples.participants.tolist(), strict=True):
        hashes |= {person_hash(site, person, salt), person_hash(name, person, salt)}
    for one in connectomes.values():
        measures |= connectivity_measures(one)
        hashes.update(scan_hashes(one, salt))
    site_column = named_or_usual(phenotypes, study.site_column, *SITE_COLUMNS)
    nearest = cohort.scans[0].runs[0][1].get("NearestRecipe")
    return {
        "GeneratedBy": {"Name": "restdx", "Version": __version__},
        "Target": _target(cohort, study.positive),
        "Signals": origin_of(cohort.scans),
        "Recipe": asdict(recipe_from(asdict(recipe) | (nearest if isinstance(nearest, dict) else {}))),
        "MaxMeanFD": study.max_mean_fd,
        "SiteColumn": None if site_column is None else site_column.name,
        "Covariates": cohort.codings,
        "Ranges": {name: ends for name, values in measures.items() if (ends := usual_range(values))},
        "Training": {"Scans": len(samples), "Salt": salt, "Hashes": sorted(filter(None, hashes))},
    }


def copy_own_atlases(folder: Path, cohort: Cohort, names: Sequence[str]) -> None:
    """An atlas that the user gave by path travels with the model. Built-in and fetched ones are found by name."""
    root = cohort.scans[0].runs[0][0].root
    for name in names:
        path = AtlasFiles(root, name).description
        own = path.exists() and read_json(path).get("Description") == Atlas.credit
        if own and (atlas := features.stored_atlas(root, name)):
            features.write_atlas(folder, name, atlas)


def with_recipe_of_model(settings: Settings, folder: Path) -> Settings:
    """The settings with the model's recipe and atlases. An option that asks for another recipe is refused."""
    description = read_description(folder := model_folder(folder))
    recipe, default = recipe_from(description["Recipe"]), asdict(Recipe())
    asked = {name: value for name, value in asdict(settings.recipe).items() if value != default[name]}
    if changes := recipe_changes(recipe, replace(recipe, **asked)):
        raise UsageError(f"The model in {folder} was trained with {changes}. With --model, leave that option out.")
    atlases = {atlas_name(choice): choice for choice in expand_datasets(settings.atlases)}
    for name in description["Atlases"]:
        own = next(folder.glob(f"tpl-*/anat/{AtlasFiles(folder, name).image('*').name}"), None)
        atlases.setdefault(name, str(own or name))
    log.info("Using the recipe of the model in %s, which was trained on %s.", folder, description["Signals"])
    return replace(settings, recipe=recipe, atlases=tuple(atlases.values()))


def check_features(description: Description, scans: list[Scan], recipe: Recipe, accept_other: bool) -> list[str]:
    """Refuse features that are not made like the model's. Returns a caution if `accept_other` let them pass."""
    again = "Run the participant level with --model into another OUTPUT_DIR."
    theirs, ours, records = description["Signals"], origin_of(scans), [run[1] for scan in scans for run in scan.runs]
    present = sorted({name for record in records for name in record["Atlases"]})
    if absent := [name for name in description["Atlases"] if name not in present]:
        raise BadDataError(
            f"The model needs the atlas {listing(absent)}, but the features have {listing(present)}. {again}"
        )
    for name, checksum in choose_atlases(scans, list(description["Atlases"])).items():
        trained = description["Atlases"][name]
        if odd := sorted(set(trained["Regions"]).symmetric_difference(regions_of(scans, name))):
            raise BadDataError(f"The model's atlas {name} and the features' differ in the regions {listing(odd, 5)}.")
        if checksum != trained["Checksum"] and (theirs == FROM_IMAGES) == (ours == FROM_IMAGES):
            raise BadDataError(
                f"The features' atlas {name} is not the model's: its regions lie elsewhere or in another order. {again}"
            )

    matters = {field.name for field in fields(Recipe)} if ours == FROM_IMAGES else set(WINDOW_RECIPE)
    if any(record["MeanFD"] is not None for record in records):
        matters |= {"fd_thresh", "fd_metric"}
    if all(part["Features"] != "dynamic" for part in description["Parts"]):
        matters -= set(WINDOW_RECIPE)
    wanted = recipe_from(description["Recipe"])
    if changes := recipe_changes(recipe, replace(recipe, **{name: getattr(wanted, name) for name in matters})):
        raise BadDataError(f"The features were made with {changes} as the model's were. {again}")
    difference = f"The model was trained on {theirs}, but these features come from {ours}"
    if theirs != ours and not accept_other:
        raise BadDataError(
            f"{difference}. Another denoising shifts every connection. "
            "If you know that the pipelines match, add --accept-other-pipeline."
        )
    return [f"{difference}. The scores hold only as far as the two pipelines match."] * (theirs != ours)
