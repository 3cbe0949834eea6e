"""The group level: choose the cohort, validate every model on the same splits, explain, export and report."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from bidsapp.analysis.learning_curve import learning_curve
from bidsapp.analysis.performance import subgroup_factors
from bidsapp.analysis.validation import Validation, validate
from bidsapp.cohort.asked_columns import asked_columns
from bidsapp.cohort.assembly import Cohort
from bidsapp.compute.parallel import count_workers, memory_mapped
from bidsapp.core.options import Settings
from bidsapp.core.runtime import log, log_to
from bidsapp.core.storage import remove_partials
from bidsapp.derivatives.analyses import new_analysis
from bidsapp.derivatives.folder import describe_output
from bidsapp.export.description import copy_own_atlases, describe_training, record_training
from bidsapp.export.writing import export_model
from bidsapp.learning.components import choose_components
from bidsapp.learning.experiment import Experiment
from bidsapp.learning.jobs import memory_mb_for
from bidsapp.learning.running import choose_device, train
from bidsapp.learning.splits import final_split
from bidsapp.learning.trained import Trained
from bidsapp.levels.feature_source import FeatureSource
from bidsapp.levels.group_plan import Plan, choose_splits, plan_analysis
from bidsapp.levels.group_results import write_results
from bidsapp.levels.quality_page import write_quality_page
from bidsapp.reports.answer import cohort_in_words
from bidsapp.reports.cautions import design_cautions


def run(settings: Settings) -> None:
    """Write one analysis to OUTPUT_DIR/group/NAME."""
    root = settings.output_dir
    source = FeatureSource.of(settings)
    settings, plan = plan_from(source, settings)
    describe_output(root, settings.features)
    log_to(root / "logs", "group")
    write_quality_page(settings)
    cohort, validation, cautions = run_validation(source, settings, plan)

    experiment = validation.trained.experiment
    with new_analysis(root, plan.name) as files:
        if _has_final_fit(validation.trained):
            _export(files.model, settings, cohort, validation.trained)
        answer = write_results(files, settings, cohort, validation, cautions, _workers(settings, experiment))
    log.info("%s\nReport: %s", answer, root / "group" / plan.name / files.report.name)


def plan_from(source: FeatureSource, settings: Settings) -> tuple[Settings, Plan]:
    """The plan, and the settings with the features' own recipe and the device that will be used."""
    scans, recipe = source.scans(settings, settings.study.max_mean_fd, settings.atlases)
    plan = plan_analysis(settings, scans, recipe)
    device = choose_device(settings.protocol.device, plan.models, settings.cluster)
    return replace(settings, recipe=recipe, protocol=replace(settings.protocol, device=device)), plan


def run_validation(source: FeatureSource, settings: Settings, plan: Plan) -> tuple[Cohort, Validation, list[str]]:
    """Train, score, test and explain. Also gives the cohort with its duplicates linked, and the cautions so far."""
    log.info("%s", cohort_in_words(plan.cohort))
    settings.work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=settings.work, ignore_cleanup_errors=True) as scratch:
        cohort, experiment, cautions = _set_up(source, settings, plan, Path(scratch))
        for caution in cautions:
            log.warning("%s", caution)

        workers = _workers(settings, experiment)
        train_here = partial(train, workers=workers, work_dir=settings.work, cluster=settings.cluster)
        trained = train_here(experiment)
        asked = asked_columns(cohort.phenotypes, settings.study.subgroups)
        validation = validate(trained, subgroup_factors(cohort.samples, cohort.variables, asked))
        curve = learning_curve(trained, validation.scorer, train_here) if settings.protocol.learning_curve else None
    validation.tables["learningcurve"] = pd.DataFrame(curve)
    remove_partials(settings.work / "jobs")
    return cohort, validation, cautions


def _workers(settings: Settings, experiment: Experiment) -> int:
    memory_mb = memory_mb_for(len(experiment.samples), experiment.connectomes)
    return count_workers(settings.nprocs, settings.mem_mb, *memory_mb)


def _set_up(
    source: FeatureSource, settings: Settings, plan: Plan, scratch: Path
) -> tuple[Cohort, Experiment, list[str]]:
    """Load the features, and settle what depends on them: duplicate scans, and which models can be trained."""
    protocol = settings.protocol
    cohort = plan.cohort
    needs_windows = any(model.reads_windows for model in plan.models)
    connectomes = source.load(settings, cohort.scans, plan.atlases, settings.recipe.window if needs_windows else 0)
    for number, atlas in enumerate(plan.atlases):  # The windows are most of a cohort's memory.
        windows = memory_mapped(connectomes[atlas].dynamic, scratch / str(number))
        connectomes[atlas] = replace(connectomes[atlas], dynamic=windows)

    samples, ledger, notes_on_copies = source.link_duplicates(cohort.scans, cohort.samples, cohort.ledger, connectomes)
    cohort = replace(cohort, samples=samples, ledger=ledger)
    splits = choose_splits(samples, protocol) if notes_on_copies else plan.splits
    components, notes_on_models = choose_components(plan.models, samples, connectomes)
    can_be_exported = any(component.atlas and not component.model.baseline for component in components)
    if can_be_exported and not protocol.skip_final_fit:
        splits = [*splits, final_split(samples)]
    experiment = Experiment(samples, connectomes, components, splits, protocol)
    cautions = cohort.notes + design_cautions(cohort, experiment) + notes_on_copies + notes_on_models
    return cohort, experiment, cautions


def _has_final_fit(trained: Trained) -> bool:
    """There is none if it was skipped, or if the confounds left no matched people to train on."""
    last = trained.experiment.splits[-1]
    return last.is_final and any(trained.members(one, last) for one in trained.experiment.components if one.atlas)


def _export(folder: Path, settings: Settings, cohort: Cohort, trained: Trained) -> None:
    connectomes = trained.experiment.connectomes
    export_model(folder, trained, describe_training(settings, settings.recipe, cohort, connectomes))
    record_training(folder, cohort, connectomes)
    copy_own_atlases(folder, cohort, list(connectomes))
