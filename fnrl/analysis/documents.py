"""A report's tables and figures as Markdown, as LaTeX, and as one HTML page that needs no other file."""

import base64
import html
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fnrl.analysis.latex import latex_number, latex_text
from fnrl.analysis.markdown import markdown_table, markdown_text

_LATEX_COLUMNS, _LATEX_ROWS = 5, 36  # of numbers, that fit one page. A larger table is cut into several
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
figure { margin: 2rem 0 } figcaption { color: #444; margin: .5rem 0 } .wide { overflow-x: auto }
img { max-width: 100%; max-height: 32rem } #tasks-figure img { max-height: none }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #ddd }
th:first-child { text-align: left; position: sticky; left: 0; background: white }
"""


class Cell(NamedTuple):
    text: str = ""
    number: str = ""  # a value, which its interval may follow. The text is then a remark on it
    is_best: bool = False

    def shown(self, number: str, text: str) -> str:
        return f"{number} ({text})" if number and text else number or text

    def markdown(self) -> str:
        value, space, interval = self.number.partition(" ")
        number = f"**{value}**{space}{interval}" if self.is_best else self.number
        return self.shown(number, markdown_text(self.text))

    def html(self) -> str:
        value, space, interval = self.number.partition(" ")
        number = f"<b>{value}</b>{space}{interval}" if self.is_best else self.number
        return self.shown(number, html.escape(self.text))

    def latex(self) -> str:
        return self.shown(latex_number(self.number, self.is_best), latex_text(self.text))


class Table(NamedTuple):
    name: str
    caption: str
    header: Sequence[str]
    row_names: Sequence[str]
    cells: Sequence[Sequence[Cell]]
    fixed_columns: int = 1  # which each part of a cut table repeats

    def markdown(self) -> str:
        rows = [[markdown_text(name), *map(Cell.markdown, cells)] for name, cells in self._rows()]
        return f"{markdown_table([*map(markdown_text, self.header)], rows)}\n\n{markdown_text(self.caption)}"

    def html(self) -> str:
        lines = ["".join(f"<th>{html.escape(title)}</th>" for title in self.header)]
        lines += [
            f"<th>{html.escape(name)}</th>" + "".join(f"<td>{cell.html()}</td>" for cell in cells)
            for name, cells in self._rows()
        ]
        table = "\n".join(f"<tr>{line}</tr>" for line in lines)
        caption = f"<figcaption>{html.escape(self.caption)}</figcaption>"
        return f'<figure><div class="wide"><table>\n{table}\n</table></div>{caption}</figure>'

    def latex(self) -> str:
        """For the packages booktabs and graphicx."""
        header = [f"{{{latex_text(title)}}}" for title in self.header]
        rows = [[f"{{{latex_text(name)}}}", *map(Cell.latex, cells)] for name, cells in self._rows()]
        parts: list[str] = []
        for start in range(self.fixed_columns, len(header), _LATEX_COLUMNS):
            columns = [*range(self.fixed_columns), *range(start, min(start + _LATEX_COLUMNS, len(header)))]
            for first in range(0, len(rows), _LATEX_ROWS):
                top, *lines = (
                    " & ".join(row[column] for column in columns) + r" \\"
                    for row in (header, *rows[first : first + _LATEX_ROWS])
                )
                caption = "Continued." if parts else latex_text(self.caption)
                parts += [
                    r"\begin{table}[!htbp]",
                    r"\centering\small",
                    rf"\caption{{{caption}}}",
                    r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                    rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}",
                    *(r"\toprule", top, r"\midrule", *lines, r"\bottomrule"),
                    r"\end{tabular}}",
                    r"\end{table}",
                ]
        return "".join(f"{line}\n" for line in parts)

    def _rows(self) -> Iterator[tuple[str, Sequence[Cell]]]:
        return zip(self.row_names, self.cells, strict=True)


class Figure(NamedTuple):
    name: str  # of its PNG and PDF files
    caption: str


class Document(NamedTuple):
    title: str
    remarks: Sequence[str]
    tables: Sequence[Table]
    figures: Sequence[Figure]

    def files(self, folder: Path) -> dict[str, str]:
        """The text of each, by its name. `folder` holds the figures already."""
        shown = self._replace(tables=[table for table in self.tables if table.row_names])
        texts = {
            "report.md": shown._markdown(),
            "report.tex": shown._latex(),
            "report.html": shown._html(folder),
        }
        return texts | {f"{table.name}.tex": table.latex() for table in self.tables}

    def _markdown(self) -> str:
        blocks = [
            f"# {markdown_text(self.title)}",
            *(f"Note: {markdown_text(text)}" for text in self.remarks),
        ]
        blocks += ["## Tables", *(table.markdown() for table in self.tables)]
        blocks += ["## Figures"] * bool(self.figures)
        blocks += [f"![{name}]({name}.png)\n\n{caption}" for name, caption in self.figures]
        return "\n\n".join(blocks) + "\n"

    def _latex(self) -> str:
        lines = [
            r"\documentclass{article}",
            r"\usepackage[margin=2cm]{geometry}",
            r"\usepackage{booktabs,graphicx}",
            r"\begin{document}",
            rf"\section*{{{latex_text(self.title)}}}",
            *(f"{latex_text(text)}\n" for text in self.remarks),
            *(rf"\input{{{table.name}.tex}}" for table in self.tables),
            r"\clearpage",
        ]
        for name, caption in self.figures:
            height = 0.85 if name == "tasks" else 0.4
            lines += [
                r"\begin{figure}[!htbp]\centering",
                rf"\includegraphics[width=\linewidth,height={height}\textheight,keepaspectratio]{{{name}.pdf}}",
                rf"\caption{{{latex_text(caption)}}}",
                r"\end{figure}",
            ]
        return "\n".join([*lines, r"\end{document}", ""])

    def _html(self, folder: Path) -> str:
        title = html.escape(self.title)
        blocks = [f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title>']
        blocks += [f"<style>{_STYLE}</style>", f"<h1>{title}</h1>"]
        blocks += [f"<p>{html.escape(text)}</p>" for text in self.remarks]
        blocks += [table.html() for table in self.tables]
        for name, caption in self.figures:
            image = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
            blocks.append(
                f'<figure id="{name}-figure"><img alt="{name}" src="data:image/png;base64,{image}">'
                f"<figcaption>{html.escape(caption)}</figcaption></figure>"
            )
        return "\n".join([*blocks, "</html>\n"])
