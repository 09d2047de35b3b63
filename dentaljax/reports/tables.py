"""Tables as Markdown, LaTeX or CSV, with every cell escaped."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dentaljax.io.names import escape_control_characters

_LATEX_ESCAPES = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"},
}


class Cell(NamedTuple):
    text: str
    published_value: str = ""  # the paper's corresponding value, displayed only in HTML


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]

    def append_note(self, note: str) -> "Table":
        return replace(self, caption=f"{self.caption} {note}".strip())

    def to_markdown(self) -> str:
        header, *rows = (f"| {' | '.join(map(_escape_markdown, row))} |" for row in self._text_rows)
        lines = [f"## {_escape_markdown(self.title)}", "", _escape_markdown(self.caption), ""]
        return "\n".join([*lines, header, "|---" + "|---:" * (len(self.header) - 1) + "|", *rows, ""])

    def to_latex(self) -> str:
        """Return a `table` environment that requires no LaTeX package."""
        header, *rows = (" & ".join(map(_escape_latex, row)) + r" \\" for row in self._text_rows)
        caption = _escape_latex(f"{self.title}. {self.caption}")
        opening = rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"
        tabular = [opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        return "\n".join(
            [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}", *tabular, r"\end{table}", ""]
        )

    @property
    def _text_rows(self) -> list[list[str]]:
        return [self.header, *([cell.text for cell in row] for row in self.rows)]


def _escape_markdown(text: str) -> str:
    """Escape Markdown syntax in `text`, except underscores inside words, which are literal."""
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(symbol, symbol) for symbol in " ".join(text.split()))


def format_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Return `rows` as CSV, with the union of their keys as columns."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _escape_formula(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to a `value` that a spreadsheet would evaluate as a formula, such as "=1+1"."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + escape_control_characters(value)
