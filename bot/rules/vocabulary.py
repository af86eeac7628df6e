"""What names say about values. Names are compared word by word, so `cpSize` and `CP_SIZE` are one."""

import re
from functools import lru_cache
from itertools import pairwise

from bot.rules.flow.terms import Op, Term

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_UNITS = {
    "device", "dev", "gpu", "tpu", "accelerator", "chip", "core", "rank", "replica", "shard", "process",
    "proc", "host", "worker", "node",
}  # fmt: skip
_PLURALS = frozenset(f"{unit}es" if unit.endswith("s") else f"{unit}s" for unit in _UNITS)
_SCHEMES = frozenset(["cp", "tp", "dp", "sp", "pp", "ep", "mp", "fsdp", "ddp", "ulysses"])
_GROUPS = _SCHEMES | {"world", "parallel", "mesh", "comm", "pg"}
_JOINED = frozenset(
    {"worldsize", "world", "ws"}
    | _SCHEMES
    | {f"{prefix}{unit}" for prefix in ("n", "num") for unit in _UNITS | _PLURALS}
)
_POSITIONS = frozenset(["rank", "id", "idx", "index", "coord", "coordinate"])
_WIDTHS = {
    "head", "heads", "hidden", "dim", "dims", "expert", "experts", "feature", "features", "channels",
    "embed", "ffn",
}  # fmt: skip
_DATA = {
    "seq", "seqlen", "seqlens", "sequence", "token", "tokens", "batch", "sample", "samples", "example",
    "examples",
}  # fmt: skip
_SIZES = _DATA | _WIDTHS | {
    "size", "bs", "bsz", "rows", "len", "length", "lengths", "items", "elements", "width",
}  # fmt: skip


@lru_cache(maxsize=2**16)
def words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


def names(term: Term) -> tuple[str, ...]:
    """Everything that the value has been called."""
    named = term.op in (Op.UNKNOWN, Op.ATTRIBUTE, Op.MODULE, Op.CALL)
    return (*term.labels, term.name) if named else term.labels


def says(term: Term, *wanted: str) -> bool:
    return any(word in wanted for name in names(term) for word in words(name))


@lru_cache(maxsize=2**16)
def names_count(name: str) -> bool:
    """`world_size`, `num_devices`, `tp_degree`; but not `tokens_per_device` or `shard_size`."""
    said = words(name)
    if not said or said[-1] in _POSITIONS:
        return False
    if "per" in said:
        return said[said.index("per") - 1] in _PLURALS | _JOINED
    if said[-1] == "parallelism" or (len(said) == 1 and said[0] in _JOINED):
        return True
    if said[-1] in ("size", "degree"):
        before = [word for word in said[:-1] if word not in ("group", "axis")]
        return (bool(before) and before[-1] in _GROUPS) or said[-3:] in _SIZES_OF_GROUPS
    if said[-1] in _PLURALS:
        return bool({"n", "num", "number", "total"} & set(said[:-1]))
    return said[-2:] in _COUNTS_OF_UNITS


_SIZES_OF_GROUPS = {("process", "group", "size"), ("axis", "size"), ("get", "axis", "size")}
_COUNTS_OF_UNITS = {(unit, word) for unit in _UNITS for word in ("count", "num")} | {
    (word, unit) for unit in _UNITS for word in ("n", "num")
}


def names_members(term: Term) -> bool:
    """`devices`, `local_ranks`: those that are counted, or their number."""
    return any(said and said[-1] in _PLURALS for said in map(words, names(term)))


def names_group(term: Term) -> bool:
    return any(said and said[-1] in ("group", "pg", "mesh", "comm") for said in map(words, names(term)))


def names_rank(term: Term) -> bool:
    """`cp_rank`, `process_index`, `shard_id`; but not `tokens_per_rank`."""
    for said in map(words, names(term)):
        if said and "per" not in said:
            if said[-1] == "rank" and not {"low", "lora"} & set(said):
                return True
            if (said[-1] in _POSITIONS and _UNITS & set(said[-2:])) or said[-2:] == ("axis", "index"):
                return True
    return False


def names_position(term: Term) -> bool:
    ends = (said[-1] for said in map(words, names(term)) if said)
    return names_rank(term) or any(word in _POSITIONS or word in ("i", "j", "step", "pos") for word in ends)


def names_size(term: Term) -> bool:
    return says(term, *_SIZES)


def names_width(term: Term) -> bool:
    """A dimension of a model, which its config sets, as opposed to the length of some data."""
    is_d_model = any(words(name)[-2:] == ("d", "model") for name in names(term))
    return is_d_model or (says(term, *_WIDTHS) and not names_data(term))


def names_data(term: Term) -> bool:
    return says(term, *_DATA)


@lru_cache(maxsize=2**16)
def declares_loss(name: str) -> bool:
    """`drop_last`, `drop_remainder`, `truncate_to_multiple`."""
    said = words(name)
    verbs = ("drop", "dropped", "discard", "trim", "truncate", "skip")
    objects = ("last", "remainder", "tail", "incomplete", "partial", "extra", "uneven", "leftover")
    rounds = bool(set(verbs) & set(said)) and bool({"multiple", "divisible", "even"} & set(said))
    return rounds or any(verb in verbs and noun in objects for verb, noun in pairwise(said))
