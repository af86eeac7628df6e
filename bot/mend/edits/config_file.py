"""Round up a size in a YAML, JSON or TOML file that the test's code names."""

import ast
import re
from collections.abc import Iterator

from bot.mend.counting import common_multiple
from bot.mend.edit import Edit, Step
from bot.mend.edits.scale_size import only_these
from bot.mend.fault import Fault
from bot.mend.limits import is_expectation
from bot.mend.literals import MAX_COST, cost_of
from bot.mend.source import Splice
from bot.model import Location

_MAX_FILES = 5
_ENTRY = re.compile(r"""(?P<key>[A-Za-z_][\w-]{0,99})["']?[ \t]*[:=][ \t]*(?P<value>\d{1,9})(?=[\s,}]|$)""")


def edits(fault: Fault) -> Iterator[Edit]:
    for source in map(fault.code.project.source, _named_files(fault)[:_MAX_FILES]):
        for match in _ENTRY.finditer(source.text):
            name, value, line = match["key"], int(match["value"]), source.line_at(match.start())
            place, multiple = Location(path=source.path, line=line), common_multiple(value, fault)
            is_comment = "#" in source.text[source.line_start(line) : match.start()]
            cost = cost_of(fault, value, name, place) + 0.5
            if cost <= MAX_COST and multiple != value and not is_comment and not is_expectation(name):
                step = Step(
                    place,
                    (Splice(source.path, *match.span("value"), str(multiple), line),),
                    summary=f"write `{multiple}` for `{value}`",
                    reason=f"`{name}` is fixed at {value}, whatever the device count.",
                    caution=only_these(fault),
                    at_import=True,
                )
                yield Edit(cost, (step,))


def _named_files(fault: Fault) -> list[str]:
    texts = (node.value for _, node in fault.code.nodes() if isinstance(node, ast.Constant))
    names = (
        text for text in texts if isinstance(text, str) and text.endswith((".yml", ".yaml", ".json", ".toml"))
    )
    endings = dict.fromkeys("/" + name.lstrip("./") for name in names)
    paths = sorted(fault.code.project.head.paths) if endings else []
    return [path for ending in endings for path in paths if f"/{path}".endswith(ending)]
