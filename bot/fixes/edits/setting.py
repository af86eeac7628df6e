"""Scale a size that is given as text, as in `"batch_size=1"`."""

import ast
import re
from collections.abc import Iterator

from bot.fixes.context import EditContext
from bot.fixes.counting import Spelling, common_multiple, count_at
from bot.fixes.edit import Edit, replace_step
from bot.fixes.edits.scale_size import FIXED, only_these
from bot.fixes.literals import MAX_COST, cost_of
from bot.fixes.protected import is_protected
from bot.fixes.source import SourceFile

_SETTING = re.compile(r"""(?P<quote>["'])(?P<key>[-+]*[\w.-]+=)(?P<value>\d{1,9})(?P=quote)""")
_FLAG_VALUE = re.compile(r"""(?P<quote>["'])(?P<key>)(?P<value>\d{1,9})(?P=quote)""")


def edits(context: EditContext) -> Iterator[Edit]:
    for source, node in context.code.nodes(ast.Constant):
        ends_in_digit = isinstance(node.value, str) and node.value[-1:].isdigit()
        if not ends_in_digit or is_protected(source, node, context):
            continue
        written, flag = source.segment(node), _flag_before(source, node)
        if not (match := (_FLAG_VALUE if flag else _SETTING).fullmatch(written)):
            continue
        name, value = (flag or match["key"]).strip("-+="), int(match["value"])
        if (cost := cost_of(context, value, name, source.location(node))) > MAX_COST:
            continue
        quote, count = match["quote"], count_at(source, node, context)
        fixed = f"{quote}{match['key']}{common_multiple(value, context)}{quote}"
        texts: list[tuple[str, Spelling | None]] = [(fixed, None)]
        if count:
            scaled = count.text if value == 1 else f"{value} * {count.text}"
            texts.insert(0, (f"f{quote}{match['key']}{{{scaled}}}{quote}", count))
        reason = f"`{name}` is fixed at {value}, whatever the device count."
        for number, (text, spelling) in enumerate(each for each in texts if each[0] != written):
            caution, imports = ("", spelling.imports) if spelling else (only_these(context), ())
            step = replace_step(source, node, text, reason, caution, imports)
            yield Edit(cost + FIXED * number, (step,))


def _flag_before(source: SourceFile, node: ast.Constant) -> str:
    items = getattr(source.parents[node], "elts", [node])
    before = items[: items.index(node)][-1:]
    text = str(before[0].value) if before and isinstance(before[0], ast.Constant) else ""
    return text if text.startswith("--") and "=" not in text else ""
