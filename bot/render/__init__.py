"""A report as people and programs read it. Everything in a report may come from the pull request."""

import json
from collections.abc import Callable

from bot.model import Report
from bot.render import markdown, sarif, terminal


def _json(report: Report) -> str:
    # A file name that is not UTF-8 has no spelling in JSON.
    return json.dumps(report.model_dump(), indent=2, ensure_ascii=False).encode(errors="replace").decode()


FORMATS: dict[str, Callable[[Report], str]] = {
    "text": terminal.text,
    "json": _json,
    "markdown": markdown.markdown,
    "sarif": sarif.sarif,
}
