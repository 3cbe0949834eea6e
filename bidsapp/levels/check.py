"""The check level: what was found, who will be excluded and why, and what it will cost. No voxel is read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from bidsapp.cohort.assembly import Cohort
from bidsapp.compute.parallel import count_workers, run_tasks
from bidsapp.connectome.atlas_sources import SOURCES
from bidsapp.connectome.atlases import BUILT_IN, AnyAtlas, is_path
from bidsapp.connectome.cifti import CiftiAtlas
from bidsapp.core.errors import RestdxError, listing
from bidsapp.core.options import Settings
from bidsapp.core.storage import write_table
from bidsapp.derivatives import folder as derivative
from bidsapp.derivatives import recipes
from bidsapp.derivatives.datasets import other_dataset
from bidsapp.inputs.raw import RawReader
from bidsapp.inputs.validator import validate_input
from bidsapp.levels.check_cost import ASSUMED_REGIONS, ASSUMED_VOLUMES, group_cost, participant_cost
from bidsapp.levels.check_fetch import fetch_advice
from bidsapp.levels.check_group import GroupForecast, foresee_group
from bidsapp.levels.check_runs import Forecast, foresee
from bidsapp.levels.check_tables import aligned, how_to_limit_motion, printable, runs_table, survival_table
from bidsapp.levels.participant_plan import Plan, plan_participant
from bidsapp.levels.participant_run import Job
from bidsapp.levels.participant_summary import grouped_reasons

RUNS_PER_WORKER = 200
MOST_RUNS_SHOWN = 40
SHOWN_COLUMNS = ["run", "site", "label", "tr", "volumes", "kept_volumes", "mean_fd", "status"]


def _load_atlases(plan: Plan) -> tuple[dict[str, AnyAtlas], list[str]]:
    """The atlases that could be at fault, and their errors. The built-in ones cannot, and take a second to make."""
    atlases = {}
    errors = []
    for name in plan.with_image:
        if name not in BUILT_IN or is_path(plan.choices[name] or ""):
            try:
                atlases[name] = plan.load_atlas(name)
            except RestdxError as error:
                errors.append(str(error))
    return atlases, errors


def _foresee_runs(plan: Plan, atlases: Mapping[str, AnyAtlas]) -> list[Forecast]:
    surfaces = {name: atlas for name, atlas in atlases.items() if isinstance(atlas, CiftiAtlas)}
    job = Job(plan.settings, plan.regions_given(atlases), surfaces if plan.reader.uses_atlas_images else {})
    workers = min(count_workers(plan.settings.nprocs), 1 + len(plan.runs) // RUNS_PER_WORKER)
    forecasts = run_tasks("Runs", foresee, [(run, job) for run in plan.runs], workers)
    return sorted(forecasts, key=lambda forecast: forecast.run.source)


def _other_obstacles(plan: Plan, forecasts: Sequence[Forecast]) -> list[str]:
    """What else would stop the participant level as a whole: the output folder, and for raw scans the validator."""
    settings = plan.settings
    obstacles = []
    changes = recipes.recipe_conflict(settings.output_dir, settings.recipe)
    if changes and not settings.overwrite:
        obstacles.append(
            f"{settings.output_dir} holds features made with {changes}. Choose another OUTPUT_DIR, or add --overwrite."
        )
    difference = other_dataset(settings.output_dir, plan.source, bool(settings.selection.participant_label))
    if difference and not settings.overwrite:
        obstacles.append(
            f"{settings.output_dir} holds the features of another data set: {difference}. Choose another OUTPUT_DIR."
        )
    conflict = plan.other_kind_of_features()
    if conflict:
        obstacles.append(conflict)
    flawed = {forecast.run.participant for forecast in forecasts if forecast.failure or forecast.absent}
    sound = {run.participant for run in plan.runs} - flawed
    if plan.reader is RawReader and sound and not settings.skip_bids_validation:
        try:
            validate_input(plan.source, sound, strict=True)
        except RestdxError as error:
            obstacles.append(str(error))
    return obstacles


def _count_regions(plan: Plan, atlases: Mapping[str, AnyAtlas], forecasts: Sequence[Forecast]) -> dict[str, int]:
    """The size of each atlas: as the signals have it, or else as its image does."""
    counts = {}
    for name in plan.choices:
        summaries = [one.record.atlases[name] for one in forecasts if name in one.record.atlases]
        in_signals = max((summary.regions for summary in summaries), default=0)
        if in_signals:
            counts[name] = in_signals
        elif name in atlases:
            counts[name] = len(atlases[name].regions)
        elif name in SOURCES:
            counts[name] = SOURCES[name].regions
        else:
            counts[name] = BUILT_IN.get(name, ASSUMED_REGIONS)
    return counts


def _show_runs(table: pd.DataFrame) -> None:
    if len(table) <= MOST_RUNS_SHOWN:
        print(aligned(table[SHOWN_COLUMNS]), end="\n\n")
    for status, title in (("failing", "Failing"), ("excluded", "Excluded"), ("ready", "Usable, but")):
        rows = table[(table["status"] == status) & table["reason"].notna()]
        if len(rows):
            lines = grouped_reasons(dict(zip(rows["run"], rows["reason"], strict=True)))
            print("\n  ".join([f"{title}:", *map(printable, lines)]), end="\n\n")


def _show_motion(plan: Plan, forecasts: Sequence[Forecast], group: GroupForecast, path: Path) -> None:
    path.unlink(missing_ok=True)
    how = how_to_limit_motion(forecasts, group)
    if how is None:
        print("Motion is not known yet." if plan.reader is RawReader else "No run's motion is known.")
        return
    table = survival_table(forecasts, group, plan.settings)
    if len(table):
        write_table(path, table)
        print(f"People who survive each FD threshold, in mm. Choose one with {how}.")
        print(aligned(table), end="\n\n")


def _describe_target(cohort: Cohort) -> str:
    if cohort.target.continuous:
        return f"a score, in {len(cohort.scans)} scans"
    members = cohort.target.members(cohort.samples.labels)
    return " against ".join(f"{name} ({rows.sum()} scans)" for name, rows in members.items())


def _show_verdicts(table: pd.DataFrame, obstacles: Sequence[str], group: GroupForecast) -> None:
    for obstacle in obstacles:
        print(f"The participant level would stop: {obstacle}")
    n_failing = int((table["status"] == "failing").sum())
    if n_failing and not obstacles:
        print(f"The participant level would end with an error for {n_failing} of {len(table)} runs.")
    for note in group.notes:
        print(note)
    if group.cohort:
        condition = "" if group.plan else ", if every run were usable"
        print(f"Target {group.cohort.target.column}{condition}: {_describe_target(group.cohort)}.")
    if group.error:
        print(f"The group level would stop: {group.error}")


def _show_costs(plan: Plan, forecasts: Sequence[Forecast], group: GroupForecast, regions: Sequence[int]) -> None:
    workers = count_workers(plan.settings.nprocs)
    if all(forecast.volumes for forecast in forecasts):
        print("Rough cost, on CPUs:")
    else:
        print(f"Rough cost, on CPUs (taking {ASSUMED_VOLUMES} volumes where the length is unknown):")
    print(f"  participant: {participant_cost(plan, forecasts, regions).in_words(min(workers, len(forecasts)))}")
    if group.plan:
        print(f"  group: {group_cost(group.plan, forecasts, regions, plan.settings).in_words(workers)}")


def run(settings: Settings) -> None:
    """Print what the participant and the group level would do with these options, and write it as tables."""
    plan = plan_participant(settings)
    logs = settings.output_dir / "logs"
    derivative.describe_output(settings.output_dir)
    atlases, obstacles = _load_atlases(plan)
    forecasts = _foresee_runs(plan, atlases)
    obstacles += _other_obstacles(plan, forecasts)
    group = foresee_group(forecasts, plan.settings)
    regions = _count_regions(plan, atlases, forecasts)

    table = runs_table(forecasts, group, plan.settings)
    write_table(logs / "check_runs.tsv", table)
    _show_runs(table)
    _show_motion(plan, forecasts, group, logs / "check_motion.tsv")

    # "Ready" must not read as a promise of an analysis that would not start.
    names = {} if group.plan else {"ready": "usable by the participant level"}
    counts = Counter(table["status"]).most_common()
    statuses = listing(f"{count} {names.get(status, status)}" for status, count in counts)
    print(f"{len(table)} runs ({plan.reader.kind}) of {table['participant_id'].nunique()} people: {statuses}.")
    print(f"Atlases: {listing(f'{name} ({count} regions)' for name, count in regions.items())}.")
    _show_verdicts(table, obstacles, group)
    _show_costs(plan, forecasts, group, list(regions.values()))
    advice = fetch_advice(forecasts, logs / "check_absent.txt")
    if advice:
        print(advice)
    print(f"The tables are in {logs}.")
