"""Errors that users can act on, each with its BIDS execution (BEP027) exit code."""

from collections.abc import Iterable
from difflib import get_close_matches


class RestdxError(Exception):
    """Shown as one message with no traceback: which file, what was found, what to do."""

    exit_code = 1


class GpuMemoryError(RestdxError):
    """The GPU has too little memory for a network."""


class InvalidBidsError(RestdxError):
    """The input is not valid BIDS."""

    exit_code = 16


class UnknownLevelError(RestdxError):
    """There is no such analysis level."""

    exit_code = 17


class NothingSelectedError(RestdxError):
    """The selection matches no scans."""

    exit_code = 18


class UsageError(RestdxError):
    """An option is wrong."""

    exit_code = 64


class BadDataError(RestdxError):
    """An input holds bad data."""

    exit_code = 65


class MissingInputError(RestdxError):
    """An input is missing."""

    exit_code = 66


class CannotWriteError(RestdxError):
    """An output cannot be written."""

    exit_code = 73


class ExcludedError(Exception):
    """A run fails quality control. That is a result, recorded with this reason, and the exit code stays 0."""


def listing(names: Iterable[object], limit: int = 12) -> str:
    """The first few names, for a message.

    >>> listing("abcd", limit=2)
    'a, b and 2 more'
    """
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest if texts else "none"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known names, or else all of them.

    >>> suggestion("grup", ["group", "age"])
    'Did you mean group?'
    """
    by_lower = {text.lower(): text for text in known}
    near = [by_lower[match] for match in get_close_matches(name.lower(), by_lower)]
    return f"Did you mean {' or '.join(near)}?" if near else f"Choose from: {listing(by_lower.values(), 30)}."
