"""Markdown in which users' text stays text."""

import re
from collections.abc import Sequence

# An underscore between two letters or digits starts no emphasis, and is easier to read as it is.
_MARKUP = re.compile(r"[|\\`*<\[~&$]|(?<![^\W_])_|_(?![^\W_])")


def markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", re.sub(r"[\t\n\r]+", " ", text))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
