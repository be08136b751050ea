"""Escaping of user-supplied text, such as object names, for formats that would interpret it."""

import html
import re
import unicodedata

from tabulate import LATEX_ESCAPE_RULES

_CONTROL_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
"""Unicode's control characters, surrogates, and line and paragraph separators."""
_LATEX_TRANSLATION = str.maketrans(
    LATEX_ESCAPE_RULES
    | {"|": r"\textbar{}", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}", "'": r"\textquotesingle{}"}
    | {"†": r"$^\dagger$", "◇": r"$^\diamond$"}
    | {"[": "{[}", "*": "{*}"}  # at the start of a row, these would be arguments of the preceding line break
)


def escape_control_characters(text: str) -> str:
    """Replace line breaks and other control characters in `text` with their Python escape sequences."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _CONTROL_CATEGORIES else c for c in text)


def escape_csv_cell(text: str) -> str:
    """Insert an apostrophe wherever a spreadsheet would start a formula in `text`.

    That is at its start, and after a semicolon, which is the delimiter in many locales. An apostrophe in those
    positions is doubled, so that distinct values stay distinct.
    """
    return re.sub(r"""(^|;)(?=[\s"]*['=+\-@＝＋－＠])""", r"\1'", escape_control_characters(text))


def escape_latex(text: str) -> str:
    """Escape LaTeX's special characters in `text`, and the hyphens that would form a dash ligature."""
    return re.sub(r"-(?=-)", "-{}", escape_control_characters(text).translate(_LATEX_TRANSLATION))


def escape_markdown(text: str) -> str:
    """Escape inline Markdown, HTML, math and table delimiters in `text`."""
    return re.sub(r"[\\`*_\[\]<>&|~$#]", r"\\\g<0>", escape_control_characters(text))


def escape_matplotlib(text: str) -> str:
    """Escape the delimiters of Matplotlib's mathtext in `text`, for a label that has no `parse_math` option."""
    return escape_control_characters(text).replace("$", r"\$")


def escape_plotly(text: str) -> str:
    """Escape HTML tags and MathJax delimiters in `text`. Plotly does not decode `&quot;`, so quotes are kept."""
    return html.escape(escape_control_characters(text), quote=False).replace("$", "&#36;")
