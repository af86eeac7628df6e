"""A report as people and programs read it. Everything in a report may come from the pull request."""

from collections.abc import Callable

from bot.model import Report
from bot.render import markdown, sarif, terminal

FORMATS: dict[str, Callable[[Report], str]] = {
    "text": terminal.text,
    "json": lambda report: report.model_dump_json(indent=2),
    "markdown": markdown.markdown,
    "sarif": sarif.sarif,
}
