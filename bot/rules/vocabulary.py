"""Tells what a term is from the names that it has been given."""

from collections.abc import Set

from bot.probe.names import POSITIONS, UNITS, is_count, words
from bot.rules.flow import Term

_PLURALS = frozenset(f"{unit}es" if unit.endswith("s") else f"{unit}s" for unit in UNITS)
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


def has_word(term: Term, *wanted: str) -> bool:
    return any(word in wanted for name in term.names for word in words(name))


def _ends_in(term: Term, wanted: Set[str]) -> bool:
    return any(said[-1] in wanted for said in map(words, term.names) if said)


def is_count_name(name: str) -> bool:
    # Source code does not show whether `devices` is a number or a list.
    return is_count(name, may_be_list=True)


def named_as_members(term: Term) -> bool:
    """Whether it is named like `devices` or `local_ranks`, which may be a list or its length."""
    return _ends_in(term, _PLURALS)


def named_as_group(term: Term) -> bool:
    return _ends_in(term, {"group", "pg", "mesh", "comm"})


def is_rank_name(name: str) -> bool:
    """True for `cp_rank`, `process_index` and `shard_id`, but not for `tokens_per_rank` or `lora_rank`."""
    said = words(name)
    if not said or "per" in said:
        return False
    is_rank = said[-1] == "rank" and not {"low", "lora"} & set(said)
    is_position = said[-1] in POSITIONS and not UNITS.isdisjoint(said[-2:])
    return is_rank or is_position or said[-2:] == ("axis", "index")


def named_as_rank(term: Term) -> bool:
    return any(map(is_rank_name, term.names))


def named_as_position(term: Term) -> bool:
    return named_as_rank(term) or _ends_in(term, POSITIONS | {"i", "j", "step", "pos"})


def named_as_size(term: Term) -> bool:
    return has_word(term, *_SIZES)


def named_as_width(term: Term) -> bool:
    """Whether it is named like a dimension of a model, and not like the length of some data."""
    is_d_model = any(words(name)[-2:] == ("d", "model") for name in term.names)
    return is_d_model or (has_word(term, *_WIDTHS) and not named_as_data(term))


def named_as_data(term: Term) -> bool:
    return has_word(term, *_DATA)
