"""What an importer makes of a source: its scans, how to read each, and its phenotypes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bidsapp.connectome.atlases import aal
from bidsapp.core.errors import BadDataError, MissingInputError, listing
from bidsapp.core.runtime import log
from bidsapp.tables.columns import find_column
from bidsapp.tables.identifiers import label_of, respelled
from bidsapp.tables.people import read_people

REST = "task-rest"

Named = tuple[Sequence[str], NDArray[np.float64]]  # The names of the regions, and the values.


@dataclass(frozen=True)
class Signals:
    """The regional signals of one run.

    Attributes
    ----------
    atlases
        By atlas: the region names, and volumes x regions.
    motion
        FD in mm, by its column in the motion table.
    notes
        What was not found, in words that are the same for every scan.
    """

    atlases: Mapping[str, Named]
    motion: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Matrices:
    """The connectivity of one run whose signals are not given: by atlas, the region names and Pearson r."""

    atlases: Mapping[str, Named]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class SourceRun:
    """One run in the source.

    Attributes
    ----------
    participant
        Its BIDS participant, such as sub-01.
    files
        The files that it is read from.
    read
        Reads them. It runs in a worker.
    entities
        The rest of its BIDS name, such as ses-2_task-rest_run-1.
    """

    participant: str
    files: Sequence[Path]
    read: Callable[[], Signals | Matrices]
    entities: str = REST

    @property
    def name(self) -> str:
        """Such as sub-01_task-rest."""
        return f"{self.participant}_{self.entities}"


@dataclass(frozen=True)
class Download:
    """A recognised source.

    Attributes
    ----------
    name
        Such as "ABIDE cpac filt_global". A folder that holds an import takes only another of the same name.
    participants
        The phenotypes, with a `participant_id` column and perhaps a `session_id` column.
    sidecar
        What every run's sidecar says.
    content
        What the runs hold, in words.
    """

    name: str
    runs: list[SourceRun]
    participants: pd.DataFrame
    sidecar: dict[str, Any] = field(default_factory=dict)
    content: str = "regional signals"


def visible(source: Path, pattern: str) -> list[Path]:
    """The files under `source`, or that one file, without those that macOS, Excel or version control leave behind."""
    if source.is_file():
        return [source] if source.match(pattern) else []
    paths = []
    for path in source.rglob(pattern):
        is_hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(source).parts)
        if not is_hidden and not path.is_dir():
            paths.append(path)
    return sorted(paths)


def the_table(source: Path, pattern: str) -> Path:
    """The one table of phenotypes that a known download has."""
    tables = visible(source, pattern)
    if len(tables) != 1:
        raise MissingInputError(
            f"Expected one {pattern} under {source}, but found {listing(tables)}. Name it with --phenotypes."
        )
    return tables[0]


def numbered_regions(atlas: str, count: int) -> list[str]:
    """Names for regions that have none: AAL's in their usual order, and otherwise numbers from 1."""
    if atlas == "AAL":
        return list(aal().regions)
    return [str(number + 1) for number in range(count)]


def participants_for(identifiers: Iterable[str]) -> dict[str, str]:
    """The BIDS participant of each ID. Two IDs never share one."""
    owners: dict[str, str] = {}
    for identifier in sorted(set(identifiers)):
        label = label_of(identifier)
        if not label:
            raise BadDataError(f"The ID {identifier!r} has no Latin letter or digit for a BIDS label. Rename its file.")
        if label in owners:
            raise BadDataError(
                f"The IDs {owners[label]!r} and {identifier!r} would both become sub-{label}. Rename one file."
            )
        owners[label] = identifier
    return {identifier: f"sub-{label}" for label, identifier in owners.items()}


def own_phenotypes(path: Path | None, participants: dict[str, str]) -> pd.DataFrame:
    """The user's table under the BIDS labels of `participants_for`, with the source's IDs in `original_id`."""
    original = {participant: identifier for identifier, participant in participants.items()}
    if path is None:
        log.warning("There are no phenotypes. Import with --phenotypes, or give the table to the group level.")
        return pd.DataFrame({"participant_id": original.keys(), "original_id": original.values()})
    table = read_people(path)
    people = respelled(table["participant_id"], original)
    table = table.assign(participant_id=people, original_id=people.map(original))
    if table["session_id"].any():
        return table
    return table.drop(columns="session_id")


def beside_own(added: dict[str, Any], table: pd.DataFrame) -> pd.DataFrame:
    """Our columns, then the table's. Names are matched without regard to case, so SEX cannot stay beside sex."""
    ours = pd.DataFrame(added)
    clashing = {name: f"{name}_original" for name in table.columns if find_column(ours, name)}
    return pd.concat([ours, table.rename(columns=clashing)], axis=1)
