"""Recognise and read a connectivity matrix that is saved as a table."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bidsapp.core.errors import BadDataError
from bidsapp.tables.columns import parse_number
from bidsapp.tables.files import Rows, check_size, is_xlsx, read_text, text_rows
from bidsapp.tables.numeric import through_json
from bidsapp.tables.text import MISSING, ROWS_SEARCHED_FOR_HEADER, clean_cell, one_sheet

# Text files round each half of a matrix on its own.
SYMMETRY_TOLERANCE = 1e-3

Square = tuple[list[str] | None, NDArray[np.float64]]

_CORNER = "region\t"
_SMALLEST = 3
_INFINITE = ("inf", "+inf", "infinity")


def has_empty_half(values: NDArray[np.float64]) -> bool:
    """Whether only one triangle of a square array is filled, and the other holds zeros or NaN."""
    is_filled = np.nan_to_num(values) != 0
    return bool(np.triu(is_filled, 1).any() != np.tril(is_filled, -1).any())


def is_symmetric(values: NDArray[np.float64]) -> bool:
    """Whether a square array equals its transpose, but for rounding."""
    return bool(np.allclose(values, values.T, rtol=0, atol=SYMMETRY_TOLERANCE, equal_nan=True))


def is_matrix(values: NDArray[np.float64]) -> bool:
    """Whether an array relates regions to regions. Time series never do, even if they happen to be square.

    >>> is_matrix(np.corrcoef(np.eye(3))), is_matrix(np.arange(9.0).reshape(3, 3))
    (True, False)
    """
    if values.ndim != 2 or values.shape[0] != values.shape[1] or len(values) < _SMALLEST:
        return False
    has_constant_diagonal = np.allclose(np.diagonal(values), values[0, 0], rtol=1e-9, atol=0, equal_nan=True)
    return has_constant_diagonal or has_empty_half(values) or is_symmetric(values)


def _cell_value(cell: str) -> float:
    cell = clean_cell(cell)
    if cell.lower() in _INFINITE:  # The Fisher z of a region with itself.
        return np.inf
    if MISSING.fullmatch(cell):
        return np.nan
    value = parse_number(cell)
    if np.isnan(value):
        raise ValueError(cell)
    return value


def _values(rows: Rows) -> NDArray[np.float64] | None:
    """The cells as numbers, or None if one is a word."""
    try:
        values = np.array([["nan" if cell == "n/a" else cell for cell in row] for row in rows], dtype=np.float64)
    except ValueError:  # Other missing cells or decimal commas, which need the slower way.
        try:
            values = np.array([[_cell_value(cell) for cell in row] for row in rows])
        except ValueError:
            return None
    values[values == -9999] = np.nan
    return values


def _has_numbered_margin(values: NDArray[np.float64]) -> bool:
    """Numbers above the columns and before the rows are symmetric too, but they are whole and all different."""
    margin = values[0, 1:]
    return bool(np.array_equal(margin, margin.round()) and len(np.unique(margin)) == len(margin))


def _trimmed(row: list[str]) -> list[str]:
    while row and not row[-1].strip():
        row.pop()
    return row


def _filled_rows(rows: Rows) -> Rows:
    """The rows that have any cell, without the empty columns at their left and right."""
    rows = [row for row in map(_trimmed, rows) if row]
    while rows and not any(row[0].strip() for row in rows):
        rows = [row[1:] for row in rows]
    return rows


def _names(cells: list[str]) -> list[str] | None:
    names = [clean_cell(cell) for cell in cells]
    return names if all(names) and len(set(names)) == len(names) else None


def _has_fraction(names: list[str]) -> bool:
    """Fractions are no names, but the first row or column of a matrix that has a bad cell."""
    return any(parse_number(name) % 1 > 0 for name in names)


def _by_names(rows: Rows, path: Path) -> Square | None:
    """The matrix of a table that has the same words above its columns and before its rows, in whatever order."""
    labels = [clean_cell(row[0]) for row in rows]
    words = {label for label in labels if not MISSING.fullmatch(label) and np.isnan(parse_number(label))}
    for index, row in enumerate(rows[:ROWS_SEARCHED_FOR_HEADER]):
        header = [clean_cell(cell) for cell in row]
        shared = words.intersection(header)
        body = [rows[later] for later in range(index + 1, len(rows)) if labels[later] in shared]
        if len(body) >= _SMALLEST:
            return _named_cells(header, body, path)
    return None


def _named_cells(header: list[str], body: Rows, path: Path) -> Square:
    regions = _names([row[0] for row in body])
    if regions is None:
        raise BadDataError(f"{path} is a matrix that names a region twice. Give each its own name.")
    if header[0] in regions:  # R writes no corner cell.
        header = ["", *header]
    columns = [header.index(region, 1) for region in regions]
    values = _values([[row[column] if column < len(row) else "" for column in columns] for row in body])
    if values is None:
        raise BadDataError(f"{path} is a matrix with a cell that is no number. Write n/a for a missing value.")
    return regions, values


def _by_shape(rows: Rows) -> Square | None:
    """The matrix of a table that has names or numbers on one of its sides, or on none."""
    width = max(map(len, rows), default=0)
    for n_label_columns in (0, 1):
        size = width - n_label_columns
        if not _SMALLEST <= size <= len(rows) <= size + ROWS_SEARCHED_FOR_HEADER:
            continue
        # From the bottom, since a header of numbers looks like one more row.
        for first in range(len(rows) - size, -1, -1):
            above = rows[:first]
            below = rows[first + size :]
            if any(len(row) >= size for row in above[:-1] + below):
                continue
            body = [row + [""] * (width - len(row)) for row in rows[first : first + size]]
            values = _values([row[n_label_columns:] for row in body])
            if values is None or _has_numbered_margin(values) or not is_matrix(values):
                continue
            header = _names(above[-1][-size:]) if above and len(above[-1]) >= size else None
            labels = _names([row[0] for row in body]) if n_label_columns else None
            labels_are_words = labels is not None and np.isnan(parse_number(labels[0]))
            names = labels if labels_are_words else header or labels
            if not _has_fraction(names or []):
                return names, values
    return None


def _read_untidy(path: Path, rows: Rows) -> Square | None:
    rows = _filled_rows(rows)
    return _by_shape(rows) or _by_names(rows, path)


@lru_cache(16)  # A cohort's matrices all start alike.
def _tidy_names(cells: tuple[str, ...]) -> tuple[str, ...]:
    names = _names(list(cells)) or []
    return () if _has_fraction(names) else tuple(names)


def _read_tidy(path: Path, text: str) -> Square | None:
    """The fast way to read a matrix as restdx writes it. None if the table is in any other form."""
    if not text.startswith(_CORNER):
        return None
    header, _, body = text.removeprefix(_CORNER).rstrip("\n").partition("\n")
    size = header.count("\t") + 1
    if '"' in header or body.count("\n") + 1 != size:
        return None
    check_size(path, size, size)
    columns = header.split("\t")
    rows = [line.partition("\t") for line in body.split("\n")]
    if [label for label, _, _ in rows] != columns:
        return None
    names = _tidy_names(tuple(columns))
    try:
        values = through_json("\n".join(cells for _, _, cells in rows), "\t")
    except ValueError:
        return None
    if not names or values is None or not is_matrix(values):
        return None
    values[values == -9999] = np.nan
    return list(names), values


def read_square(path: Path) -> Square | None:
    """The region names, if there are any, and the values of a matrix. None if the table is not one.

    The names may be above the columns, before the rows, or both. Titles above and notes below are passed over.
    """
    if is_xlsx(path):
        return _read_untidy(path, one_sheet(path))
    text = read_text(path)
    return _read_tidy(path, text) or _read_untidy(path, text_rows(path, text, separators="\t;|, "))
