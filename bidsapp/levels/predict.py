"""The predict level: apply an exported model to new people, explain each score, and validate if there are labels."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from bidsapp.analysis.curves import curve_tables
from bidsapp.analysis.external import can_validate, external_tables
from bidsapp.analysis.performance import subgroup_factors
from bidsapp.cohort.asked_columns import asked_columns
from bidsapp.cohort.assembly import describe
from bidsapp.cohort.connectomes import LOADER_MB
from bidsapp.compute.parallel import count_workers
from bidsapp.core.arrays import Array
from bidsapp.core.errors import UsageError
from bidsapp.core.options import Settings
from bidsapp.core.runtime import log, log_to
from bidsapp.derivatives.analyses import analysis_name, new_analysis
from bidsapp.derivatives.folder import describe_output
from bidsapp.derivatives.scans import feature_sources, stored_atlases
from bidsapp.export.application import apply_model, calibrated_scans, predictions_table
from bidsapp.export.familiarity import connectivity_measures
from bidsapp.export.flags import flag_names, range_flags, seen_in_training, training_flags
from bidsapp.export.model import ExportedModel
from bidsapp.export.model_file import model_folder
from bidsapp.export.new_cohort import NewCohort, build_new_cohort
from bidsapp.learning.components import Row
from bidsapp.learning.data import Connectomes, identities
from bidsapp.learning.jobs import memory_mb_for
from bidsapp.learning.predictions import Predictions
from bidsapp.levels.feature_source import FeatureSource
from bidsapp.reports.group_outputs import GroupWriter
from bidsapp.reports.predict import Outcome, write_report

Tables = dict[str, pd.DataFrame]

TABLES = {
    "cohort": "Everyone who has features or phenotypes, and why each scan without a score was left out.",
    "predictions": (
        "A call or a prediction interval is n/a where the estimate is not `calibrated`. `spread` is the SD, and "
        "`lowest` and `highest` the range, of the estimates of the single models behind the row."
    ),
    "qc": "What was measured of each scan, and its flags. model.json has the ranges of training.",
    "metrics": "External validation, with nothing refitted and no training person. 95% intervals by bootstrap.",
    "classes": "External validation of each class against the rest.",
    "confusion": "Scans of each class by the class that they were called.",
    "subgroups": "External validation by site, sex, age and the columns of --subgroups.",
    "confounds": "How well single confounds predict the label, in whichever direction, on the validated scans.",
}


def run(settings: Settings) -> None:
    """Write the predictions of one model to OUTPUT_DIR/predict/NAME."""
    if settings.model is None:
        raise UsageError("predict needs --model, the folder group/NAME/model of an analysis.")
    root = settings.output_dir
    folder = model_folder(settings.model)
    model = ExportedModel.load(folder, models=settings.protocol.models)
    description = model.description
    name = analysis_name(settings.name, description.target.column)
    cohort, outcome = score_cohort(FeatureSource.of(settings), settings, model, folder)
    describe_output(root, settings.features)
    log_to(root / "logs", "predict")

    applied = {
        "new_site": settings.protocol.new_site,
        "max_mean_fd": _motion_limit(settings, model),
        "where": settings.study.where,
    }
    sidecar = {
        "Model": {"Target": msgspec.to_builtins(description.target), "WeightsSHA256": description.weights_sha256},
        "Settings": applied,
        "Recipe": cohort.scans[0].runs[0][1].applied,
    }
    with new_analysis(root, name, "predict") as files:
        sources = feature_sources(cohort.scans, settings.features)
        writer = GroupWriter(
            files, f"predict/{name}", sidecar, sources, descriptions=TABLES, explained_by="the exported model"
        )
        for suffix, table in outcome.tables.items():
            writer.table(suffix, table)
        atlases = stored_atlases(cohort.scans, description.atlases)
        workers = count_workers(settings.nprocs, settings.mem_mb, LOADER_MB)
        writer.personal_files(cohort.samples.names, outcome.maps, atlases, workers)
        summary = write_report(files, outcome)
    log.info("%s\nReport: %s", summary, root / "predict" / name / files.report.name)


def score_cohort(
    source: FeatureSource, settings: Settings, model: ExportedModel, folder: Path, explained: bool = True
) -> tuple[NewCohort, Outcome]:
    """Choose the scans, check them against the `model` from `folder`, score and flag them, and validate if possible."""
    description = model.description
    scans, recipe = source.scans(settings, _motion_limit(settings, model), list(description.atlases))
    cohort = build_new_cohort(scans, settings, description)
    notes = source.check_against(settings, description, cohort.scans, recipe) + cohort.notes

    needs_windows = any(part.component.model.reads_windows for part in model.parts)
    connectomes = source.load(
        settings,
        cohort.scans,
        atlases={name: atlas.checksum for name, atlas in description.atlases.items()},
        window=recipe.window if needs_windows else 0,
        regions={name: atlas.regions for name, atlas in description.atlases.items()},
    )
    samples, ledger, notes_on_copies = source.link_duplicates(cohort.scans, cohort.samples, cohort.ledger, connectomes)
    cohort = replace(cohort, samples=samples, ledger=ledger)

    workers = count_workers(settings.nprocs, settings.mem_mb, *memory_mb_for(len(samples), connectomes))
    new_site = settings.protocol.new_site
    member_scores, maps = apply_model(model, samples, connectomes, new_site, workers, explained)
    calibrated = calibrated_scans(model, samples, new_site)
    rows = {row: one.called_only(calibrated) for row, one in model.combine(member_scores).items()}

    measures = dict(cohort.measures)
    for atlas, features in connectomes.items():
        measures |= connectivity_measures(features, model.mean_edges[atlas])
    flags = _flags(folder, model, cohort, connectomes, measures, rows, calibrated)
    scored = next(iter(rows.values())).scored[0]
    validated = samples.target.is_known(samples.labels) & scored & ~seen_in_training(flags)
    tables, curves = _validate(rows, cohort, validated, settings)
    tables["cohort"] = ledger
    tables["predictions"] = predictions_table(model, member_scores, samples, calibrated, flag_names(flags))
    tables["qc"] = pd.DataFrame(identities(samples) | measures | {"flags": flag_names(flags)})
    outcome = Outcome(
        model=model,
        samples=samples,
        tables=tables,
        curves=curves,
        maps=maps,
        flags=flags,
        calibrated=calibrated,
        validated=validated,
        notes=notes + notes_on_copies,
        records=[record for scan in cohort.scans for _, record in scan.runs],
        recipe=recipe,
        motion_limit=_motion_limit(settings, model),
    )
    return cohort, outcome


def _motion_limit(settings: Settings, model: ExportedModel) -> float:
    """Training's, unless the user gave another."""
    return settings.study.max_mean_fd if settings.study.asks_for_motion_limit else model.description.max_mean_fd


def _flags(
    folder: Path,
    model: ExportedModel,
    cohort: NewCohort,
    connectomes: dict[str, Connectomes],
    measures: dict[str, Array],
    rows: dict[Row, Predictions],
    calibrated: Array,
) -> dict[str, Array]:
    samples = cohort.samples
    included = cohort.ledger[cohort.ledger["included"]]
    brain_parts = [part.component.row for part in model.parts if part.component.atlas]
    flags = training_flags(folder, model.description, cohort, connectomes)
    flags |= range_flags(measures, model.description.ranges)
    flags["new_site"] = ~np.isin(samples.sites, model.description.sites)
    flags["missing_covariate"] = np.isnan(samples.covariates).any(axis=1) & calibrated & model.corrects_sites
    flags["missing_predictor"] = np.asarray(np.isnan(samples.predictors).any(axis=1))
    flags["partial_ensemble"] = ~np.all([rows[row].scored[0] for row in brain_parts], axis=0)
    flags["duplicate"] = included.filter(["same_scan_as"]).notna().any(axis=1).to_numpy()
    return flags


def _validate(
    rows: dict[Row, Predictions], cohort: NewCohort, validated: Array, settings: Settings
) -> tuple[Tables, Tables]:
    """Tables and curves on the `validated` scans; none if their labels do not vary."""
    samples = cohort.samples.subset(validated)
    if not can_validate(samples):
        return {}, {}
    rows = {row: predictions.subset(validated) for row, predictions in rows.items()}
    phenotypes = cohort.phenotypes.subset(np.flatnonzero(validated))
    factors = subgroup_factors(samples, describe(phenotypes, []), asked_columns(phenotypes, settings.study.subgroups))
    measures = {name: values[validated] for name, values in cohort.measures.items()}
    return external_tables(rows, samples, factors, measures, settings.protocol.seed), curve_tables(rows, samples)
