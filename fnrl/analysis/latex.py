"""LaTeX in which users' text stays text."""

import re
import unicodedata

_NAMED = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
    "†": "dagger",
}
_GREEK = "[\u03b1-\u03be\u03c0\u03c1\u03c3-\u03c9ΓΔΘΛΞΠΣΦΨΩ]"  # those that have a command


def _greek(letter: str) -> str:
    """Methods are often named by such letters, which pdfLaTeX does not take as text."""
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.title() if letter.isupper() else name.lower()}$"


def latex_text(text: str) -> str:
    text = re.sub(
        r"[\\~^<>|†&%$#_{}]", lambda c: rf"\text{_NAMED[c[0]]}{{}}" if c[0] in _NAMED else rf"\{c[0]}", text
    )
    return re.sub(_GREEK, lambda found: _greek(found[0]), re.sub(r"[ \t\n\r]+", " ", text))


def latex_number(text: str, is_bold: bool = False) -> str:
    """A value, which its interval in brackets may follow."""
    text = re.sub(r"^\S+", r"\\mathbf{\g<0>}", text) if is_bold else text
    return "$" + text.replace(" [", r"\;[") + "$" if text else ""
