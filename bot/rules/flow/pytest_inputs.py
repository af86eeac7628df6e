"""Models what pytest and unittest do before a test runs: skips, parameters and fixtures."""

from bot.analysis.resolver import ClassRef
from bot.analysis.syntax import Def, is_generator
from bot.rules.flow.builder import Closure
from bot.rules.flow.terms import FunctionRef, Op, Term
from bot.rules.flow.tracer import Tracer


def arguments_of_test(tracer: Tracer, test: FunctionRef, owner: ClassRef | None) -> dict[str, Term]:
    """Traces a test's marks, and returns the values that its parameters and fixtures pass to it."""
    nodes = [*getattr(test.node, "decorator_list", ()), *(owner.node.decorator_list if owner else ())]
    marks = [tracer.read(node) for node in nodes]
    if shared := tracer.top_level(test.path, "pytestmark"):
        marks += shared.args if shared.op is Op.TUPLE else [shared]
    names = [arg.arg for arg in test.node.args.args[bool(owner) :]]
    arguments: dict[str, Term] = {}
    for mark in marks:
        _skip_by(tracer, mark)
        arguments |= _parameters(tracer, mark, names)
    return {**_fixtures(tracer, test.path, [n for n in names if n not in arguments], 0), **arguments}


def _skip_by(tracer: Tracer, mark: Term) -> None:
    if mark.name in ("skipif", "skipIf", "skipUnless", "xfail", "expectedFailure", "skip"):
        condition = mark.argument(0, "condition")
        if condition and mark.name == "skipUnless":
            condition = tracer.operator("not", condition)
        with tracer.assuming(*[condition] if condition else []):
            tracer.make(Op.SKIP)


def _parameters(tracer: Tracer, mark: Term, names: list[str]) -> dict[str, Term]:
    if mark.is_call("parametrize") and len(mark.args) > 1 and mark.args[1].op is Op.TUPLE:
        listed, rows = mark.args[0], mark.args[1].args
        texts = [str(term.value) for term in listed.args] or str(listed.value).split(",")
        names = [text.strip() for text in texts]
    elif mark.is_call("parameters"):
        rows = mark.args
    else:
        return {}
    columns: dict[str, list[Term]] = {}
    for row in rows:
        cells = row.args if row.op is Op.TUPLE and len(names) > 1 else (row,)
        for name, cell in row.keywords.items() if row.op is Op.DICT else zip(names, cells, strict=False):
            columns.setdefault(name, []).append(cell)
    return {name: tracer.any_of(cells) for name, cells in columns.items() if name in names}


def _fixtures(tracer: Tracer, path: str, names: list[str], depth: int) -> dict[str, Term]:
    values = {}
    for name in names[:8] if depth < 3 else ():
        found = tracer.resolver.fixture(path, name)
        if found and isinstance(found.node, Def):
            needs = _fixtures(tracer, path, [arg.arg for arg in found.node.args.args], depth + 1)
            if value := tracer.follow(Closure(FunctionRef(found.path, found.node)), (), needs):
                values[name] = tracer.each(value) if is_generator(found.node) else value
    return values
