"""Foresee what the group level will do, by giving its own planning step the records that the runs would get."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from bidsapp.cohort.admission import Admission, mean_motion
from bidsapp.cohort.assembly import Cohort, build_cohort
from bidsapp.cohort.phenotypes import read_phenotypes
from bidsapp.cohort.sites import ONE_SITE
from bidsapp.core.errors import RestdxError, listing
from bidsapp.core.names import RunFiles
from bidsapp.core.options import Settings
from bidsapp.core.runtime import log
from bidsapp.derivatives.record import RunRecord
from bidsapp.derivatives.scans import Scan, gather_scans, scan_key
from bidsapp.levels.check_runs import Forecast
from bidsapp.levels.group_plan import Plan, plan_analysis
from bidsapp.levels.participant_summary import NAMES_LISTED


@dataclass
class Placement:
    """Where a scan stands in the analysis, whatever becomes of its runs.

    Attributes
    ----------
    site, label
        Its site, and its class or score.
    is_selected
        Whether its phenotypes admit it.
    reason
        Why the analysis would leave it out.
    stated_fd
        Its mean FD in mm, as the phenotypes give it.
    """

    site: str = ONE_SITE
    label: str | None = None
    is_selected: bool = True
    reason: str | None = None
    stated_fd: float = np.nan


@dataclass
class GroupForecast:
    """What is expected of the group level.

    Attributes
    ----------
    placements
        By participant and session.
    cohort
        Who would be analysed: in the plan, or without one, if every run were usable. None if even that is unclear.
    plan
        The analysis, if it would start.
    error
        Why it would not.
    notes
        Whom the scans and the phenotypes do not share, and what the analysis would remark on.
    """

    placements: dict[tuple[str, str], Placement]
    cohort: Cohort | None = None
    plan: Plan | None = None
    error: RestdxError | None = None
    notes: list[str] = field(default_factory=list)


@contextmanager
def _silenced() -> Iterator[None]:
    """The cohort is built twice, and the check says in its own words what each time would log."""
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = False


def _expected_runs(forecasts: Sequence[Forecast], settings: Settings) -> list[tuple[RunFiles, RunRecord]]:
    """The records that the group level would find.

    A run that is only not fetched counts as usable and as made like the others, so that the phenotypes can be checked
    before the download.
    """
    known = next((one.record for one in forecasts if not one.failure and not one.record.excluded), None)
    runs = []
    for forecast in forecasts:
        record = forecast.record
        if forecast.failure and not forecast.absent:
            record = replace(record, excluded="failed", atlases={})
        elif forecast.failure and known:
            made = {name: getattr(known, name) for name in ("imported", "denoising", "not_applied", "atlases")}
            record = replace(record, scanner=record.scanner or known.scanner, **made)
        runs.append((RunFiles(settings.output_dir, forecast.run.source), record))
    return runs


def _flawless_scans(forecasts: Sequence[Forecast], settings: Settings) -> list[Scan]:
    """The scans as if every run were usable and none had moved."""
    scans: dict[tuple[str, str], Scan] = {}
    for forecast in forecasts:
        key = scan_key(forecast.run.source)
        record = replace(forecast.record, excluded=None, mean_fd=None)
        scan = scans.setdefault(key, Scan(*key, runs=[], problems=[]))
        scan.runs.append((RunFiles(settings.output_dir, forecast.run.source), record))
    return [scans[key] for key in sorted(scans)]


def _place(group: GroupForecast, cohort: Cohort) -> None:
    for scan, site, label in zip(cohort.scans, cohort.samples.sites, cohort.label_names, strict=True):
        placement = group.placements[scan.participant, scan.session]
        placement.site = str(site)
        placement.label = label
        placement.reason = None
    for row in cohort.ledger[~cohort.ledger["included"]].fillna({"session_id": ""}).itertuples():
        key = (str(row.participant_id), str(row.session_id))
        if key in group.placements:
            group.placements[key].reason = str(row.reason)


def _place_everyone(group: GroupForecast, scans: list[Scan], settings: Settings) -> None:
    """Find each scan's site and class, so that the loss to quality control can be counted by them."""
    phenotypes = read_phenotypes(settings.bids_dir, settings.study.phenotypes)
    admission = Admission(scans, phenotypes, settings.study)
    table = phenotypes.source.name
    if admission.unmatched:
        names = listing(admission.unmatched, NAMES_LISTED)
        group.notes.append(f"{len(admission.unmatched)} scans have no row in {table}: {names}.")
    if admission.unscanned and not settings.selection.participant_label:
        names = listing(admission.unscanned, NAMES_LISTED)
        group.notes.append(f"{len(admission.unscanned)} people in {table} have no run: {names}.")
    with suppress(RestdxError):
        for scan, mean_fd in zip(scans, mean_motion(scans, admission.joined), strict=True):
            group.placements[scan.participant, scan.session].stated_fd = mean_fd
    any_motion = dataclasses.replace(settings.study, max_mean_fd=0)
    group.cohort = build_cohort(scans, phenotypes, any_motion, everyone=False)
    _place(group, group.cohort)
    for placement in group.placements.values():
        placement.is_selected = placement.reason is None


def foresee_group(forecasts: Sequence[Forecast], settings: Settings) -> GroupForecast:
    """What the group level would do after the participant level, with the same options."""
    flawless = _flawless_scans(forecasts, settings)
    group = GroupForecast({(scan.participant, scan.session): Placement() for scan in flawless})
    with _silenced():
        first_error = None
        try:
            _place_everyone(group, flawless, settings)
        except RestdxError as error:
            first_error = error
        try:
            scans, recipe = gather_scans(
                _expected_runs(forecasts, settings), settings.study.max_mean_fd, settings.atlases
            )
            group.plan = plan_analysis(settings, scans, recipe)
        except RestdxError as error:
            group.error = error
            if first_error and str(first_error) != str(error):
                group.notes.append(f"Even if every run were usable, the group level would stop: {first_error}")
            return group
    group.cohort = group.plan.cohort
    _place(group, group.cohort)
    group.notes += group.cohort.notes
    return group
