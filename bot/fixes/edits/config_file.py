"""Round up a size in a YAML, JSON or TOML file that the test's code names."""

import ast
import re
from collections.abc import Iterator

from bot.fixes.context import EditContext
from bot.fixes.counting import common_multiple
from bot.fixes.edit import Edit, EditStep
from bot.fixes.edits.scale_size import only_these
from bot.fixes.literals import MAX_COST, cost_of
from bot.fixes.protected import is_expectation
from bot.fixes.source import Splice
from bot.model import Location

_MAX_FILES = 5
_SUFFIXES = (".yml", ".yaml", ".json", ".toml")
_ENTRY = re.compile(r"""(?P<key>[A-Za-z_][\w-]{0,99})["']?[ \t]*[:=][ \t]*(?P<value>\d{1,9})(?=[\s,}]|$)""")


def edits(context: EditContext) -> Iterator[Edit]:
    for source in map(context.source, _named_files(context)[:_MAX_FILES]):
        for match in _ENTRY.finditer(source.text):
            name, value, line = match["key"], int(match["value"]), source.line_at(match.start())
            place, multiple = Location(path=source.path, line=line), common_multiple(value, context)
            is_comment = "#" in source.text[source.line_start(line) : match.start()]
            cost = cost_of(context, value, name, place) + 0.5
            if cost <= MAX_COST and multiple != value and not is_comment and not is_expectation(name):
                step = EditStep(
                    place,
                    (Splice(source.path, *match.span("value"), str(multiple), line),),
                    summary=f"write `{multiple}` for `{value}`",
                    reason=f"`{name}` is fixed at {value}, whatever the device count.",
                    caution=only_these(context),
                    at_import=True,
                )
                yield Edit(cost, (step,))


def _named_files(context: EditContext) -> list[str]:
    texts = (node.value for _, node in context.code.nodes(ast.Constant))
    names = (text for text in texts if isinstance(text, str) and text.endswith(_SUFFIXES))
    endings = dict.fromkeys("/" + name.lstrip("./") for name in names)
    paths = sorted(context.code.project.head.paths) if endings else []
    return [path for ending in endings for path in paths if f"/{path}".endswith(ending)]
