"""A report as people and programs read it. Everything in a report may come from the pull request."""

from collections.abc import Callable
from functools import partial

from bot.model import Report
from bot.render import markdown, sarif, terminal
from bot.render.words import json_text

FORMATS: dict[str, Callable[[Report], str]] = {
    "text": terminal.text,
    "json": partial(json_text, indent=2),
    "markdown": markdown.markdown,
    "sarif": sarif.sarif,
}
