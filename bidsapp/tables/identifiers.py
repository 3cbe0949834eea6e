"""Recognise an ID however it is written, and make a BIDS label of it."""

import re
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from bidsapp.core.names import bids_label

_PREFIX = re.compile(r"^(sub|ses)[-_]", re.IGNORECASE)
# Also sub01, "sub 01" and sub-sub-01, but not the start of a word such as "subject".
_LOOSE_PREFIXES = re.compile(r"^(?:(?:sub|ses)[-_ ]?(?=\d)|(?:sub|ses)[-_])+", re.IGNORECASE)
_NUMBER_OR_WORD = re.compile(r"[0-9]+|[^\W0-9_]+")


def label_of(identifier: str) -> str:
    """A BIDS label for an ID from elsewhere. An x keeps numbers apart, so that they cannot run together.

    >>> label_of("S1-1-0001"), label_of("S11-1-0001"), label_of("sub-P_07")
    ('S1x1x0001', 'S11x1x0001', 'P07')
    """
    bare = _PREFIX.sub("", identifier)
    numbers_apart = re.sub(r"(?<=\d)[^a-zA-Z0-9]+(?=\d)", "x", bare)
    return bids_label(numbers_apart)


def loose(identifier: str) -> str:
    """What is left of an ID when its case, its separators and its leading zeros are set aside.

    >>> loose("sub-S01x1") == loose("s1-001"), loose("sub-007") == loose("sub-7.0")
    (True, True)
    """
    bare = _LOOSE_PREFIXES.sub("", identifier).casefold()
    bare = re.sub(r"^(\d+)\.0+$", r"\1", bare)  # A spreadsheet may save 7 as 7.0.
    bare = re.sub(r"(?<=\d)x(?=\d)", "-", bare)  # The x of `label_of`.
    parts = [part.lstrip("0") or "0" for part in _NUMBER_OR_WORD.findall(bare)]
    # Only a hyphen between two numbers carries meaning.
    return re.sub(r"(?<!\d)-|-(?!\d)", "", "-".join(parts))


def _spellings(identifiers: Iterable[str]) -> dict[str, list[str]]:
    """The different IDs that share each loose form."""
    spellings = defaultdict(list)
    for identifier in set(identifiers):
        if identifier:
            spellings[loose(identifier)].append(identifier)
    return spellings


def respelled(written: pd.Series, wanted: Iterable[str]) -> pd.Series:
    """`written` with each ID as in `wanted`, where they differ only loosely and no other ID could be meant."""
    wanted_spellings = _spellings(wanted)
    renamed = {}
    for form, ours in _spellings(written).items():
        theirs = wanted_spellings.get(form, [])
        if len(ours) == 1 and len(theirs) == 1:
            renamed[ours[0]] = theirs[0]
    return written.map(lambda identifier: renamed.get(identifier, identifier)).astype(object)
