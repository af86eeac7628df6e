"""Models the library calls that matter to the rules: divisions, and the methods of lists and dicts."""

from collections.abc import Mapping, Sequence

from bot.rules.flow.builder import TermBuilder
from bot.rules.flow.terms import COLLECTIONS, Op, Term

# The first round `a / b` down. The others take `a` and `b` as arguments.
FLOORS = frozenset({"int", "floor", "trunc", "long", "int32", "int64"})
FLOOR_DIVISIONS = frozenset({"floor_divide", "floordiv", "floor_div"})
_REMAINDERS = frozenset({"remainder", "mod", "fmod", "rem"})


def division(
    build: TermBuilder, name: str, args: Sequence[Term], keywords: Mapping[str, Term]
) -> Term | None:
    """Turns a call that floor-divides or takes a remainder into that operator."""
    if len(args) == 2:
        if name == "divmod":
            pair = build.operator("//", *args), build.operator("%", *args)
            return build.make(Op.TUPLE, *pair, name=name)
        if name in _REMAINDERS:
            return build.operator("%", *args)
        mode = keywords.get("rounding_mode")
        if name in FLOOR_DIVISIONS or (name in ("div", "divide") and mode and not mode.is_none):
            return build.operator("//", *args)
    floors = name in FLOORS or (name == "astype" and len(args) == 2 and args[1].name in FLOORS)
    if floors and args and args[0].is_operator("/"):
        return build.operator("//", *args[0].args)
    return None


def container(
    build: TermBuilder, name: str, args: Sequence[Term], keywords: Mapping[str, Term]
) -> Term | None:
    if name == "dict":
        return build.updated(args[0] if args else build.make(Op.DICT), keywords)
    if name == "slice" and 0 < len(args) <= 3 and (len(args) < 2 or args[1].op is not Op.TUPLE):
        none = build.constant(None)
        return build.make(Op.SLICE, *(*args, none)[:3] if args[1:] else (none, args[0], none))
    if name in ("get", "pop", "setdefault") and len(args) > 1 and (key := args[1].text):
        if args[0].op is not Op.DICT or key not in args[0].keywords:
            whole = args[0].op is Op.DICT and not args[0].args
            return args[2].labelled(key) if whole and args[2:] else build.index(args[0], args[1])
        if args[2:]:
            build.make(Op.OVERRIDE, args[2], args[0].keywords[key])
        return args[0].keywords[key]
    return None


def mutated(
    build: TermBuilder, holder: Term, method: str, args: list[Term], keywords: dict[str, Term]
) -> Term | None:
    """Returns the list or dictionary as one of its methods leaves it."""
    if method in ("append", "extend") and len(args) == 1:
        kept = holder.args[-16:] if holder.op in COLLECTIONS else (build.each(holder),)
        return build.make(Op.MANY, *kept, args[0] if method == "append" else build.each(args[0]))
    if method == "update" and holder.op is Op.DICT:
        return build.updated(holder, {**(args[0].keywords if args else {}), **keywords})
    return None
