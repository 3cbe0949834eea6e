"""Keep `OUTPUT_DIR/quality.html` true to the runs' records, also while other jobs are writing them."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from bidsapp.cohort.phenotypes import read_phenotypes
from bidsapp.cohort.sites import find_sites
from bidsapp.core.errors import RestdxError
from bidsapp.core.names import RunFiles, finished_runs, participant_report
from bidsapp.core.options import Settings
from bidsapp.core.storage import write_text
from bidsapp.derivatives.record import RunRecord, read_record
from bidsapp.derivatives.scans import scan_key
from bidsapp.reports.cohort_quality import RunQuality, render_quality_page

PAGE_NAME = "quality.html"
SMALL_COHORT = 100  # people; up to here, the page costs a job less than a tenth of a second
_ATTEMPTS = 5


def _sites(settings: Settings, sources: Sequence[str]) -> tuple[list[str], str]:
    """The site of each run, "" where unknown, and a note if there are none. A bad table must not stop the page."""
    study = settings.study
    unknown = [""] * len(sources)
    try:
        phenotypes = read_phenotypes(settings.bids_dir, study.phenotypes).with_missing_values(study.missing_values)
        joined, _ = phenotypes.for_scans([scan_key(source) for source in sources])
        sites = find_sites([], joined, study.site_column)  # Without scans, only the phenotypes are asked.
    except RestdxError:
        return unknown, "No sites could be read from the phenotypes, so all runs are compared with each other."
    if sites.source is None:
        return unknown, "The phenotypes name no site, so all runs are compared with each other."
    return ["" if pd.isna(site) else str(site) for site in sites.names], ""


def _record_of(files: RunFiles, settings: Settings) -> RunRecord:
    try:
        return read_record(files)
    except (RestdxError, FileNotFoundError):
        return RunRecord(recipe=settings.recipe, excluded="its record cannot be read; run the participant level again")


def _link(files: RunFiles, root: Path) -> str:
    participant, _ = scan_key(files.source)
    page = os.path.relpath(participant_report(files.root, participant), root)
    return f"{quote(page)}#{quote(files.source)}"


def _snapshot(folders: Sequence[Path]) -> dict[RunFiles, tuple[int, int]]:
    """The finished runs, each with what changes when its record is replaced."""
    snapshot = {}
    for folder in folders:
        for files in finished_runs(folder):
            try:
                status = files.record.stat()
            except FileNotFoundError:  # Another job has just begun it again.
                continue
            snapshot[files] = (status.st_ino, status.st_mtime_ns)
    return snapshot


def write_quality_page(settings: Settings) -> None:
    """Write the page of every run in OUTPUT_DIR, and in the folders of --features. An unchanged page is left alone.

    Another job may finish a run after the records were read, and write its newer page first. So the records are
    looked at again afterwards, and whoever writes last has seen them all.
    """
    root = settings.output_dir.resolve()
    page = root / PAGE_NAME
    folders = list(dict.fromkeys([root, *(folder.resolve() for folder in settings.features)]))
    snapshot = _snapshot(folders)
    for _ in range(_ATTEMPTS):
        sites, note = _sites(settings, [files.source for files in snapshot])
        runs = [
            RunQuality(name=files.source, link=_link(files, root), site=site, record=_record_of(files, settings))
            for files, site in zip(snapshot, sites, strict=True)
        ]
        html = render_quality_page(runs, settings.study.max_mean_fd, note)
        if not _holds(page, html):
            write_text(page, html)
        latest = _snapshot(folders)
        if latest == snapshot:
            return
        snapshot = latest
    page.unlink(missing_ok=True)  # Many jobs are still at work, and no page is better than a wrong one.


def _holds(page: Path, html: str) -> bool:
    try:
        return page.read_bytes() == html.encode()
    except FileNotFoundError:
        return False


def _is_small(folder: Path) -> bool:
    with os.scandir(folder) as entries:  # Unlike a glob, it stops early.
        people = (entry for entry in entries if entry.name.startswith("sub-") and "." not in entry.name)
        return len(list(islice(people, SMALL_COHORT + 1))) <= SMALL_COHORT


def update_quality_page(settings: Settings, has_changed: bool) -> None:
    """Bring the page up to date at the end of the participant level.

    One job of a large cohort must not read everyone's records. If it `has_changed` a run, it only removes the page,
    which the group level, or a participant level without --participant-label, writes again.
    """
    is_whole_cohort = not settings.selection.participant_label
    if is_whole_cohort or (_is_small(settings.bids_dir) and _is_small(settings.output_dir)):
        write_quality_page(settings)
    elif has_changed:
        (settings.output_dir / PAGE_NAME).unlink(missing_ok=True)
