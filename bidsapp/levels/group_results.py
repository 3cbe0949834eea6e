"""The second half of the group level: from a validation to the tables, maps and report of an analysis."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from bidsapp.analysis import connectivity, curves, folds
from bidsapp.analysis.demographics import demographics, demographics_by_site
from bidsapp.analysis.differences.matrices import group_matrices
from bidsapp.analysis.differences.people import People
from bidsapp.analysis.differences.tables import find_differences, written_tables
from bidsapp.analysis.networks.regions import describe_regions
from bidsapp.analysis.severity import severity_table
from bidsapp.analysis.validation import Validation
from bidsapp.cohort.assembly import Cohort
from bidsapp.cohort.split_table import split_table
from bidsapp.compute.parallel import on_threads
from bidsapp.connectome.atlases import AnyAtlas, Atlas
from bidsapp.core.arrays import Array
from bidsapp.core.names import AnalysisFiles
from bidsapp.core.options import Settings
from bidsapp.derivatives.scans import applied_options, feature_sources, stored_atlases
from bidsapp.learning.data import Connectomes
from bidsapp.learning.targets import TwoClasses
from bidsapp.reports.biology import Biology
from bidsapp.reports.findings import Findings
from bidsapp.reports.group import write_report
from bidsapp.reports.group_outputs import GroupWriter
from bidsapp.reports.quality import quality_tables


def write_results(
    files: AnalysisFiles, settings: Settings, cohort: Cohort, validation: Validation, cautions: list[str], workers: int
) -> str:
    """Write everything but the model. Returns the answer, for the terminal."""
    samples = cohort.samples
    experiment = validation.trained.experiment
    connectomes = experiment.connectomes
    atlases = stored_atlases(cohort.scans, connectomes)
    harmonize = settings.protocol.harmonize == "combat"
    regions = _regions(connectomes, atlases)
    biology, (harmonised, site_effect), (quality, quality_curves) = on_threads(
        workers,
        lambda: _biology(validation, regions, settings.protocol.seed),
        lambda: connectivity.harmonise_everyone(samples, connectomes, harmonize),
        lambda: quality_tables(cohort, connectomes, regions),
    )

    sites = {"site": samples.sites.astype(object)} if cohort.site_source else {}
    tables = validation.tables | quality
    tables["parcels"] = pd.concat(regions, names=["atlas"]).reset_index("atlas")
    if len(tables["regions"]):
        tables["regions"] = tables["regions"].merge(tables["parcels"].drop(columns="network_from"), how="left")
    if biology:
        tables |= written_tables(biology.differences, regions)
    tables["cohort"] = cohort.ledger
    tables["splits"] = split_table(samples, experiment.tests, settings.protocol)
    tables["demographics"] = demographics(cohort.variables | sites, samples)
    tables["sites"] = demographics_by_site(cohort.variables, samples) if sites else pd.DataFrame()
    tables["siteeffect"] = site_effect
    if settings.study.severity:
        edges = {atlas: features.edges for atlas, features in connectomes.items()} | harmonised
        tables["severity"] = _severity(settings.study.severity, cohort, validation, edges)

    writer = _writer(files, settings, cohort, repeats=experiment.tests[-1].repeat)
    for name, table in tables.items():
        writer.table(name, table)
    if biology:
        for atlas, edges_of_atlas in biology.differences.edges.groupby("atlas", sort=False):
            for matrix in group_matrices(edges_of_atlas, regions[str(atlas)], samples.target):
                writer.group_matrix(str(atlas), matrix)
    for one in validation.maps:
        writer.group_map(one, atlases[one.maps.atlas])
    matrices = [replace(connectomes[atlas], edges=edges, dynamic=()) for atlas, edges in harmonised.items()]
    personal_maps = [one.maps for one in validation.maps if one.maps.primary]
    writer.personal_files(samples.names, personal_maps, atlases, workers, matrices)

    first_edges = next(iter(connectomes.values())).edges
    classes = samples.target.members(samples.labels)
    plotted = curves.curve_tables(validation.predictions, samples) | quality_curves
    plotted["training"] = folds.training_curves(validation.trained)
    plotted["fc-distribution"] = connectivity.fc_distribution(first_edges, classes)
    plotted["negative-edges"] = connectivity.negative_edges(first_edges, classes)
    findings = Findings(
        settings=settings,
        cohort=cohort,
        validation=validation,
        tables=tables,
        curves=plotted,
        atlases=atlases,
        regions=regions,
        biology=biology,
        cautions=cautions,
    )
    return write_report(files, findings, workers)


def _regions(connectomes: dict[str, Connectomes], atlases: dict[str, AnyAtlas | None]) -> dict[str, pd.DataFrame]:
    """The networks and coordinates of each atlas's regions. An atlas on the surface has only its names to go by."""
    regions = {}
    for name, features in connectomes.items():
        image = atlases[name]
        regions[name] = describe_regions(name, features.regions, image if isinstance(image, Atlas) else None)
    return regions


def _biology(validation: Validation, regions: dict[str, pd.DataFrame], seed: int) -> Biology | None:
    """The connections that go with the label, given the same terms as the headline; None if those determine it."""
    adjustment = validation.scorer.adjustment
    if not adjustment.has_answer:
        return None
    experiment = validation.trained.experiment
    samples = experiment.samples
    people = People.of(
        participants=samples.participants,
        sites=samples.sites,
        families=samples.groups,
        outcomes=samples.outcomes,
        design=adjustment.design,
    )
    edges = {atlas: features.edges for atlas, features in experiment.connectomes.items()}
    return Biology(find_differences(edges, regions, people, samples.target, seed=seed), regions, samples.target)


def _writer(files: AnalysisFiles, settings: Settings, cohort: Cohort, repeats: int) -> GroupWriter:
    """Its sidecars record the settings as they were applied, which is not always as they were asked for."""
    target = cohort.target
    applied = asdict(settings.study) | asdict(settings.protocol)
    del applied["max_mean_fd_given"]
    applied["target"] = target.column
    applied["repeats"] = repeats
    applied["covariates"] = cohort.confound_names
    applied["site_column"] = cohort.site_column
    applied["max_mean_fd"] = cohort.motion_limit
    if len(set(cohort.samples.sites)) == 1:
        applied["harmonize"] = "none"
    recipe = {name: value for name, value in asdict(settings.recipe).items() if name in applied_options(cohort.scans)}
    shared = {"Settings": applied, "Recipe": recipe}
    if isinstance(target, TwoClasses):
        shared |= {"Positive": target.positive, "Negative": target.negative}  # type: ignore[dict-item]
    return GroupWriter(files, f"group/{files.name}", shared, feature_sources(cohort.scans, settings.features))


def _severity(column: str, cohort: Cohort, validation: Validation, edges: dict[str, Array]) -> pd.DataFrame:
    """On the regions that the first model to name any names. Of two classes, only the positive one is used."""
    samples = cohort.samples
    # The paper's own map comes first where its preset asks for it.
    maps = sorted((one for one in validation.maps if one.maps.primary), key=lambda one: one.regions is not None)
    lead = next((one for one in maps if one.named.any()), None)
    if lead is None:
        return pd.DataFrame()
    score = cohort.phenotypes.measurements(cohort.phenotypes.column(column))
    covariates = samples.confounds
    if isinstance(samples.target, TwoClasses):
        score = np.where(samples.labels == 1, score, np.nan)
    else:  # The target chose the regions, so it must not be what links them with the score.
        covariates = np.column_stack([covariates, samples.outcomes])
    table = severity_table(edges[lead.maps.atlas], lead.maps.regions, lead.named, score, covariates)
    return table.assign(model=lead.maps.model, atlas=lead.maps.atlas)
