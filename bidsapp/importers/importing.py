"""Write regional signals or connectivity matrices from elsewhere as a BIDS data set."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.compute.parallel import run_tasks
from bidsapp.core.errors import BadDataError, CannotWriteError, RestdxError, listing
from bidsapp.core.names import RunFiles, sidecar_of
from bidsapp.core.runtime import log
from bidsapp.core.storage import digest, read_json, write_array, write_bytes, write_json, write_table, written_together
from bidsapp.derivatives.folder import describe_dataset
from bidsapp.importers.download import REST, Download, Matrices, Signals, SourceRun
from bidsapp.importers.provenance import prepare_import
from bidsapp.inputs.sidecars import TR_LIMITS_S
from bidsapp.tables.columns import find_column, numbers, require_column
from bidsapp.tables.text import read_table
from bidsapp.tables.values import spelled_as


def start_dataset(root: Path, name: str) -> None:
    """Begin a data set in an empty folder, or over an earlier attempt at the same one."""
    description = root / "dataset_description.json"
    is_empty = all(path.name.startswith(".part-") for path in root.glob("*"))
    is_same_dataset = description.exists() and read_json(description).get("Name") == name
    if not is_empty and not is_same_dataset:
        raise CannotWriteError(f"{root} is not empty. Choose a new folder.")
    describe_dataset(root, name)


def write_signals(
    root: Path, participant: str, signals: Signals, sidecar: dict[str, Any], entities: str = REST
) -> None:
    """Write one run: a table of signals with its sidecar for each atlas, and a table of motion if that is known."""
    files = RunFiles(root, f"{participant}_{entities}")
    for atlas, (regions, values) in signals.atlases.items():
        write_json(sidecar_of(files.timeseries(atlas)), sidecar)
        write_array(files.timeseries(atlas), values, regions)
    if signals.motion:
        write_array(files.named("motion.tsv"), np.column_stack(list(signals.motion.values())), list(signals.motion))


def _write_matrices(files: RunFiles, matrices: Matrices, sidecar: dict[str, Any]) -> None:
    """Write one run that has no signals: a table of Pearson r with its sidecar for each atlas."""
    for atlas, (regions, r) in matrices.atlases.items():
        write_json(sidecar_of(files.correlation(atlas)), sidecar)
        write_array(files.correlation(atlas), r.round(7), regions, square=True)


def _convert(run: SourceRun, root: Path, sidecar: dict[str, Any]) -> tuple[str, Sequence[str] | RestdxError]:
    """Read and write one run. Returns its participant, and its notes or why it could not be read."""
    try:
        content = run.read()
    except RestdxError as error:
        return run.participant, error
    sidecar = sidecar | {"OriginalFiles": [path.name for path in run.files]}
    files = RunFiles(root, run.name)
    files.remove_partial_files()
    with written_together():
        if isinstance(content, Matrices):
            _write_matrices(files, content, sidecar)
        else:
            write_signals(root, run.participant, content, sidecar, run.entities)
    return run.participant, content.notes


def _repetition_times_by_site(path: Path) -> dict[str, float]:
    table = read_table(path, ["site"])
    column = find_column(table, "RepetitionTime") or require_column(table, "tr", path)
    seconds = numbers(table[column], path)
    sites = table[require_column(table, "site", path)]
    are_seconds = ((seconds > TR_LIMITS_S[0]) & (seconds < TR_LIMITS_S[1])).all()
    if not are_seconds or sites.isna().any() or sites.duplicated().any():
        raise BadDataError(f"{path} must have one row for each site, with its TR in seconds.")
    return dict(zip(sites, seconds.tolist(), strict=True))


def _repetition_times(tr: float | Path | None, download: Download) -> dict[str, float]:
    """Each participant's TR in seconds, from one number or from a table with the columns site and tr."""
    scanned = {run.participant for run in download.runs}
    if tr is None:
        return {}
    if not isinstance(tr, Path):
        return dict.fromkeys(scanned, tr)
    by_site = _repetition_times_by_site(tr)
    people = download.participants[download.participants["participant_id"].isin(scanned)]
    sites = people[require_column(people, "site", "The table of phenotypes")]
    times = spelled_as(sites, list(by_site)).map(by_site)
    absent = sites[times.isna()].dropna().unique()
    if len(absent):
        log.warning("%s has no TR for the sites %s.", tr, listing(absent))
    return dict(zip(people["participant_id"][times.notna()], times.dropna().tolist(), strict=True))


def _replace_table(root: Path, path: Path, table: pd.DataFrame) -> None:
    """Write a table. An earlier one that differs, perhaps as the user edited it, is kept under code/."""
    if not path.exists():
        write_table(path, table)
        return
    earlier = path.read_bytes()
    backup = root / "code" / f"{path.stem}_{digest(str(earlier))[:8]}.tsv"
    write_bytes(backup, earlier)
    write_table(path, table)
    if earlier == path.read_bytes():
        backup.unlink()
    else:
        log.warning("%s has changed. The earlier one is kept as %s.", path.name, backup)


def _write_participants(root: Path, table: pd.DataFrame) -> None:
    """Write the phenotypes of those who have a scan: as participants.tsv, or as sessions.tsv if they are by session."""
    scanned = sorted(folder.name for folder in root.glob("sub-*"))
    listed = set(table["participant_id"].dropna())
    unlisted = [person for person in scanned if person not in listed]
    if unlisted:
        log.warning("%d people have a scan but no row of phenotypes: %s.", len(unlisted), listing(unlisted))
    unscanned = sorted(listed.difference(scanned))
    if unscanned:
        log.info("%d people have phenotypes but no scan: %s.", len(unscanned), listing(unscanned, 5))

    people = pd.DataFrame({"participant_id": scanned}, dtype=object)
    table = people.merge(table.drop_duplicates(), how="left")
    if "session_id" not in table:
        _replace_table(root, root / "participants.tsv", table)
        return
    if not (root / "participants.tsv").exists():
        write_table(root / "participants.tsv", people)
    _replace_table(root, root / "sessions.tsv", table.replace({"session_id": {"": None}}))


def import_download(download: Download, source: Path, root: Path, tr: float | Path | None, workers: int) -> None:
    """Write the download in the folder `source` as the data set `root`. Unreadable runs are named at the end."""
    times = _repetition_times(tr, download)
    start_dataset(root, f"{download.name} {download.content}")
    prepare_import(root, source, download.runs)
    tasks = []
    for run in download.runs:
        sidecar = dict(download.sidecar)
        if run.participant in times:
            sidecar["RepetitionTime"] = times[run.participant]
        tasks.append((run, root, sidecar))

    failures = []
    people_by_note = defaultdict(list)
    for participant, outcome in run_tasks("Scans", _convert, tasks, workers):
        if isinstance(outcome, RestdxError):
            failures.append(str(outcome))
            continue
        for note in outcome:
            people_by_note[note].append(participant)
    for note, people in sorted(people_by_note.items()):
        log.warning("%d scans %s: %s.", len(people), note, listing(sorted(people), 5))

    _write_participants(root, download.participants)
    log.info("Imported %d %s scans (%s) into %s.", len(tasks) - len(failures), download.name, download.content, root)
    if failures:
        summary = f"{len(failures)} of {len(tasks)} scans could not be read."
        raise BadDataError("\n  ".join([summary, *sorted(failures)]))
