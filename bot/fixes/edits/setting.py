"""Scale a size that is given as text, as in `"batch_size=1"`."""

import ast
import re
from collections.abc import Iterator

from bot.analysis.syntax import constant_text
from bot.fixes.context import EditContext
from bot.fixes.counting import common_multiple, count_at
from bot.fixes.edit import Edit, replace_step
from bot.fixes.edits.scale_size import FIXED, only_these
from bot.fixes.literals import MAX_COST, cost_of
from bot.fixes.protected import is_protected
from bot.fixes.source import SourceFile

# `"key=6"`, or a bare `"6"`, which counts only after a flag.
_SETTING = re.compile(r"""(?P<quote>["'])(?P<key>[-+]*[\w.-]+=|)(?P<value>\d{1,9})(?P=quote)""")


def edits(context: EditContext) -> Iterator[Edit]:
    for source, node in context.code.nodes(ast.Constant):
        ends_in_digit = isinstance(node.value, str) and node.value[-1:].isdigit()
        if not ends_in_digit or is_protected(source, node, context):
            continue
        match, flag = _SETTING.fullmatch(source.segment(node)), _flag_before(source, node)
        if not match or bool(flag) == bool(match["key"]):
            continue
        quote, key, value = match["quote"], match["key"], int(match["value"])
        name = (flag or key).strip("-+=")
        if (cost := cost_of(context, value, name, source.location(node))) > MAX_COST:
            continue
        reason = f"`{name}` is fixed at {value}, whatever the device count."
        if count := count_at(source, node, context):
            scaled = count.text if value == 1 else f"{value} * {count.text}"
            text = f"f{quote}{key}{{{scaled}}}{quote}"
            yield Edit(cost, (replace_step(source, node, text, reason, imports=count.imports),))
        if (text := f"{quote}{key}{common_multiple(value, context)}{quote}") != match[0]:
            step = replace_step(source, node, text, reason, only_these(context))
            yield Edit(cost + FIXED * bool(count), (step,))


def _flag_before(source: SourceFile, node: ast.Constant) -> str:
    items = getattr(source.parents[node], "elts", [node])
    text = constant_text(items[at - 1]) if (at := items.index(node)) else ""
    return text if text.startswith("--") and "=" not in text else ""
