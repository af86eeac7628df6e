"""Renders a check's Markdown summary as HTML, so that a review's page says all that its check does."""

import re
from collections.abc import Sequence
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

# The only tags that a summary has. A pull request's text stands in code, but no other tag would pass anyway.
_OWN_TAGS = re.compile(r"&lt;(/?(?:details|summary|sub))&gt;")


def _own_tags_only(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return _OWN_TAGS.sub(r"<\1>", str(escape(tokens[index].content)))


_MARKDOWN = MarkdownIt("commonmark").enable("table").disable(["image", "autolink"])
_MARKDOWN.add_render_rule("html_block", _own_tags_only)
_MARKDOWN.add_render_rule("html_inline", _own_tags_only)


def summary_html(summary: str) -> Markup:
    # The page draws the chart itself.
    tokens = [each for each in _MARKDOWN.parse(summary) if each.info != "mermaid"]
    _label_cells(tokens)
    html = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})
    opening = '<div class="wide-table"><table class="grid rows">'
    return Markup(html.replace("<table>", opening).replace("</table>", "</table></div>"))


def _label_cells(tokens: Sequence[Token]) -> None:
    """Gives each cell its column's heading, for narrow screens. The pages allow no inline styles."""
    headings: list[str] = []
    column = 0
    for token, content in pairwise(tokens):
        if token.type == "table_open":
            headings = []
        elif token.type == "tr_open":
            column = 0
        elif token.type == "th_open":
            headings.append(content.content.strip("`"))
            token.attrs = {}
        elif token.type == "td_open":
            token.attrs = {"data-label": headings[column]} if column else {}
            column += 1
