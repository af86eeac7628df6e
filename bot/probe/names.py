"""What a parameter's or attribute's name says about its role."""

from __future__ import annotations

import re
from functools import cache

_UNIT = "rank|device|gpu|tpu|shard|worker|process|proc|host|replica|node|partition|stage|peer|dev"
_GROUP = "world|group|parallel|mesh|comm|cp|tp|dp|sp|pp|ep|mp|fsdp"
_RANK = re.compile(
    rf"(.*_)?(rank|({_UNIT}|{_GROUP}|part|chunk|task|rank)_(id|idx|index))(_in_.*)?|shard|worker|me"
)
_COUNT = re.compile(
    rf"(.*_)?((num|n|nb|nr|total|number_of)_?(.*_)?({_UNIT})(e?s)?|({_UNIT})_count|({_GROUP})_?(size|degree))"
    rf"|({_UNIT})e?s|n_?proc.*|world|ws|cp|tp|dp|parallelism"
)
# These mean a rank or a count only beside a name that leaves no doubt.
_WEAK_RANK = re.compile(r"index|idx|i|r|id|pid|part|position|slot|stage|node|host|process|replica")
_WEAK_COUNT = re.compile(r"n|k|count|size|total|(num_|n_)?(parts|chunks|splits|slices|pieces|ways|tasks)")
_SHARDING = re.compile(rf"shard|scatter|distribut|(^|_)({_UNIT})(e?s)?($|_)")
_DROP = re.compile(r"drop_?(last|remainder|tail|incomplete)")
_ADAPTIVE = re.compile(
    r"(^|_)([nr]?adam(w|ax)?|ada(grad|factor|belief|delta)|rmsprop|by_rms|lion|lamb|muon|factored)(_|$)"
)
_WHEREABOUTS = re.compile(r"(.*_)?(device|gpu|group|pg|mesh|backend|port|store|init_method)(_ids?|_type)?")
_PER_RANK = re.compile(
    r"(^|_)(batch(es)?|steps?|iters?|iterations|pad(ded|ding)?|sizes?|len|lengths?|shapes?|offsets?|time|elapsed"
    r"|seconds|secs?|ms|duration|latency|throughput|speed|mem|memory|bytes|ranks?|world|local|lr|scale|factor)$"
    r"|(^|_)(local|padded|per_(rank|device|gpu|sec|second))(_|$)"
)
_EACH_RANKS = re.compile(r"(^|_)(per|local|micro|batch_?size|bs|bsz)(_|$)")
_TRIMS = re.compile(r"(^|_)(drop|trim|truncate)($|_)")
_TEST_CODE = re.compile(r"(^|/)(tests?/|testing/|test_[^/]*(/|$)|[^/]*_tests?(/|\.py$)|conftest\.py$)")


def is_test_code(path: str) -> bool:
    """Whether a path, relative to the repository's root, is a test or a file that supports tests."""
    return bool(_TEST_CODE.search(path))


@cache
def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower().strip("_")


def is_rank(name: str, weak: bool = False) -> bool:
    return bool((_WEAK_RANK if weak else _RANK).fullmatch(_snake(name)))


@cache
def is_count(name: str, weak: bool = False) -> bool:
    return bool((_WEAK_COUNT if weak else _COUNT).fullmatch(_snake(name)))


@cache
def is_whereabouts(name: str) -> bool:
    """It says which rank this is, or how it reaches the others."""
    return is_rank(name) or is_count(name) or bool(_WHEREABOUTS.fullmatch(_snake(name)))


def is_bookkeeping(name: str) -> bool:
    """A result of this name describes the run, and not the data."""
    return bool(_PER_RANK.search(_snake(name)))


def is_size_per_rank(name: str) -> bool:
    return bool(_EACH_RANKS.search(_snake(name)))


def is_about_sharding(function: str) -> bool:
    return bool(_SHARDING.search(_snake(function)))


def declares_drop(text: str) -> bool:
    return "drop" in text.lower() and bool(_DROP.search(text.lower()))


def admits_loss(docstring: str) -> bool:
    """Whether it says that a remainder is dropped, and does not deny it. The rules ask the same."""
    said = set(_snake(docstring).split("_"))
    drops = any(word.startswith(("drop", "discard")) for word in said)
    return drops and bool({"remainder", "leftover"} & said) and not {"no", "not", "never", "without"} & said


@cache
def is_adaptive_optimizer(name: str) -> bool:
    return bool(_ADAPTIVE.search(_snake(name)))


def is_named_for_dropping(function: str) -> bool:
    return bool(_TRIMS.search(_snake(function)))
