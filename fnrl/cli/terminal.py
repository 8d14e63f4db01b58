"""Tables for a terminal. Output that is piped gets Markdown instead."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_WIDTH = 100  # columns
_FOR_NAMES = 24  # the fewest that they get, even if the table must then be wider


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column holds names, and wraps if it has to. The others hold numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(
            Text(title), justify="right" if index else "left", no_wrap=index > 0, overflow="fold"
        )
    for row in rows:
        table.add_row(*map(Text, row))
    _, *numbers = zip(header, *rows, strict=True)
    width = max(_WIDTH, _FOR_NAMES + sum(max(map(len, column)) + 3 for column in numbers))
    output = io.StringIO()
    Console(file=output, width=width, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
