"""Read tables of numbers: quickly as programs write them, and with care as people save them."""

import io
import re
from functools import lru_cache
from pathlib import Path

import numpy as np
import orjson
from numpy.typing import NDArray

from bidsapp.core.errors import BadDataError
from bidsapp.tables.columns import numbers, parse_number
from bidsapp.tables.files import MAX_COLUMNS, MAX_ROWS, Rows, check_size, filled_width, is_xlsx, read_text, text_rows
from bidsapp.tables.text import MISSING, ROWS_SEARCHED_FOR_HEADER, checked_table, clean_cell, from_header, one_sheet

_EMPTY_CELL = re.compile(r"\t *\t|^ *\t", re.MULTILINE)

# The names of the columns, or None without a header, and rows x columns.
Table = tuple[list[str] | None, NDArray[np.float64]]


def _is_data(row: list[str]) -> bool:
    """Whether a first row holds values. Whole numbers that all differ are region codes."""
    cells = [cell for cell in row if not MISSING.fullmatch(cell)]
    numeric = [cell for cell in cells if not np.isnan(parse_number(cell))]
    are_codes = all(cell.isdigit() for cell in numeric) and len(set(numeric)) == len(numeric)
    if are_codes and len(cells) > 1:
        return False
    return len(numeric) >= len(cells) / 2


@lru_cache(16)  # A cohort's tables all start alike.
def _starts_with_data(line: str, separator: str | None) -> bool:
    return _is_data(line.split(separator))


@lru_cache(16)
def _tidy_names(line: str, separator: str) -> tuple[str, ...]:
    """The names in a header that has one for each column, and no two alike. Otherwise none."""
    names = [clean_cell(name) for name in line.split(separator)]
    are_distinct = len({name.lower() for name in names}) == len(names)
    return tuple(names) if all(names) and are_distinct and not _is_data(names) else ()


def through_json(body: str, separator: str) -> NDArray[np.float64] | None:
    """orjson parses numbers about twice as fast as NumPy or pandas, and to the last bit."""
    could_be_other_json = any(mark in body for mark in '"[tf{') or (separator != "," and "," in body)
    if could_be_other_json:
        return None
    rows = body.replace("n/a", "null").replace(separator, ",").replace("\n", "],[")
    return np.array(orjson.loads(f"[[{rows}]]"), dtype=np.float64)


def _read_tidy(text: str) -> Table | None:
    """The fast ways to read numbers as programs write them. None if the file is any less tidy."""
    first_line, _, body = text.rstrip("\n").partition("\n")
    # Beside decimal points, a comma can only separate.
    has_commas = "," in first_line and "." in text and not re.search(r"[\t;|]", first_line)
    try:
        if _starts_with_data(first_line, "," if has_commas else None):
            if _EMPTY_CELL.search(text) or not text.strip():
                return None
            return None, np.loadtxt(io.StringIO(text), delimiter="," if has_commas else None, comments=None, ndmin=2)
        separator = "," if has_commas else "\t"
        names = _tidy_names(first_line, separator)
        values = through_json(body, separator) if names and '"' not in first_line else None
    except ValueError:
        return None
    if values is None or values.shape[1] != len(names):
        return None
    return list(names), values


def _read_untidy(path: Path, rows: Rows) -> Table:
    lines = from_header(path, rows, expected=())
    first = lines[0]
    has_header = not _is_data(first.cells)
    if has_header:
        header = first.cells
        body = [line for line in lines if line.cells != header]
    else:
        rows_above = rows[: first.number - 1]
        if any(sum(map(bool, row)) > 1 for row in rows_above):
            raise BadDataError(
                f"{path}, line {first.number}, has more cells than the header has names. "
                "If commas mark decimals, save it with semicolons; if that header is a title, remove it."
            )
        widest = max(filled_width(line.cells) for line in lines)
        header = [str(number + 1) for number in range(min(widest, len(first.cells)))]
        body = lines

    width = filled_width(header)
    for line in body:
        if len(line.cells) < width:
            raise BadDataError(
                f"{path}, line {line.number}, has {len(line.cells)} cells where {width} are expected. "
                "If the file was cut short, copy it again; if that line is a note, remove it."
            )
    if not body:
        raise BadDataError(f"{path} has no rows under its header.")
    table = checked_table(path, header, body)
    values = np.column_stack([numbers(table[name], path) for name in table.columns])
    return (list(table.columns) if has_header else None), values


def _check_rough_size(path: Path, text: str, max_rows: int, max_columns: int) -> None:
    """Refuse what is far too large before any cell is parsed. The margins allow for titles and for row numbers."""
    last_line = text.rstrip()[-1_000_000:].rpartition("\n")[2]
    commas_separate = not re.search(r"[\t;|]", last_line)
    n_cells = len(re.findall(r"[^\s,]+" if commas_separate else r"[^\s;|]+", last_line))
    n_lines = text.count("\n") - text.count("\n\n")
    check_size(path, n_lines - ROWS_SEARCHED_FOR_HEADER, n_cells - 1, max_rows, max_columns)


def read_matrix(path: Path, max_rows: int = MAX_ROWS, max_columns: int = MAX_COLUMNS) -> Table:
    """The column names, or None without a header, and the values (rows x columns) of a table of numbers.

    Missing cells are NaN.
    """
    if is_xlsx(path):
        names, values = _read_untidy(path, one_sheet(path))
    else:
        text = read_text(path)
        _check_rough_size(path, text, max_rows, max_columns)
        names, values = _read_tidy(text) or _read_untidy(path, text_rows(path, text, separators="\t;|, "))
    check_size(path, len(values), values.shape[1], max_rows, max_columns)
    if np.isinf(values).any():
        raise BadDataError(f"{path} holds an infinite value. Write n/a for a missing value.")
    values[values == -9999] = np.nan
    return names, values


def read_array(path: Path) -> tuple[list[str], NDArray[np.float64]]:
    """As `read_matrix`, for a table that must name its columns."""
    names, values = read_matrix(path)
    if names is None:
        raise BadDataError(f"{path} starts with numbers. Its first line must name the columns.")
    return names, values
