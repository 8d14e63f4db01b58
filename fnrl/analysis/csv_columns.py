"""The columns of a CSV file, as a logger wrote it or as a spreadsheet saved it again."""

import csv
import logging
import math
import re
import sys
from array import array
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fnrl.errors import ConfigError

log = logging.getLogger("fnrl")

_MOST_LINES_ABOVE_HEADER = 10
_WORDS = {"true": 1.0, "false": 0.0, "none": math.nan, "na": math.nan, "#n/a": math.nan}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Columns(NamedTuple):
    preamble: str  # the lines above the header
    values: dict[str, np.ndarray]  # NaN where a cell is empty
    filled: dict[str, np.ndarray]  # which tells an empty cell from a logged NaN
    texts: dict[str, list[str]]


class _Header(NamedTuple):
    preamble: list[str]
    delimiter: str
    names: list[str]


def note_cut_last_row(place: str) -> None:
    log.warning("%s: a row that is cut short is left out. A run may still be writing it.", place)


def _cells(line: str, delimiter: str) -> list[str]:
    """A reader of its own keeps a stray quote from swallowing later lines, but takes most of a row's time."""
    return next(csv.reader([line], delimiter=delimiter)) if '"' in line else line.split(delimiter)


def _find_header(lines: Iterator[str], names: Mapping[str, str], required: Collection[str]) -> _Header | None:
    preamble: list[str] = []
    for line in lines:
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter))
            found = [names.get(cell.strip().lower(), "") for cell in cells]
            if all(name in found for name in required):
                return _Header(preamble, delimiter, found)
        preamble.append(line)
        if len(preamble) > _MOST_LINES_ABOVE_HEADER:
            break
    return None


def _number(cell: str, delimiter: str, is_count: bool) -> float:
    """Spreadsheets that separate cells with semicolons write a decimal comma."""
    if cell.isdecimal():
        return float(cell)
    if (is_count or ("," in cell and delimiter != ";")) and _MAYBE_THOUSANDS.fullmatch(cell):
        raise ValueError("may have a thousands separator or a decimal mark. Save the numbers ungrouped.")
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        if cell.lower() not in _WORDS:
            raise ValueError("is not a plain number") from None
        value = _WORDS[cell.lower()]
    if is_count and not value.is_integer():
        raise ValueError("is not a whole number")
    return value


def read_columns(
    path: Path,
    names: Mapping[str, str],
    required: Collection[str],
    counts: Collection[str],
    texts: Collection[str] = (),
    also: Collection[str] = (),
) -> Columns | None:
    """The columns in `names`, each under the name that it maps to; `None` if a `required` one is absent.

    Every row must fill the `required` columns. Those in `also` have to be there, but may have empty cells.
    `counts` hold whole numbers, and all but `texts` numbers.
    """
    # Text in another encoding does no harm in a cell that is not read.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = _find_header(file, names, [*required, *also])
        if header is None:
            return None
        places = {name: index for index, name in enumerate(header.names) if name}
        values = {name: array("d") for name in places if name not in texts}
        filled = {name: array("b") for name in values}
        words: dict[str, list[str]] = {name: [] for name in texts}
        width = len(header.names)
        for number, line in enumerate(file, len(header.preamble) + 2):
            cells = list(map(str.strip, _cells(line, header.delimiter)))
            if not any(cells):
                continue
            if any(cells[width:]):
                raise ConfigError(f"cannot read {path}, line {number}: it has more cells than the header")
            is_short = len(cells) < width
            cells += [""] * (width - len(cells))
            lacking = [name for name in required if not cells[places[name]]]
            if (is_short or lacking) and not line.endswith("\n"):
                note_cut_last_row(f"{path}, line {number}")
                continue
            if not any(cells[index] for index in places.values()):
                continue
            if lacking:
                raise ConfigError(f"cannot read {path}, line {number}: it has no {lacking[0]}")
            for name, column in words.items():
                if "\ufffd" in cells[places[name]]:
                    raise ConfigError(f"cannot read {path}, line {number}: save the file as UTF-8")
                column.append(sys.intern(cells[places[name]]))
            for name in values:
                cell = cells[places[name]]
                try:
                    values[name].append(_number(cell, header.delimiter, name in counts) if cell else math.nan)
                except ValueError as error:
                    raise ConfigError(f"cannot read {path}, line {number}: {name} `{cell}` {error}") from None
                filled[name].append(bool(cell))
    return Columns(
        "".join(header.preamble),
        {name: np.asarray(column) for name, column in values.items()},
        {name: np.asarray(column, bool) for name, column in filled.items()},
        words,
    )
