"""Guesses the role of a value or a file from its name. The probe and the static rules share these answers."""

import re
from functools import cache, lru_cache
from itertools import pairwise

# What a job is spread over, and words that pick one of them.
UNITS = frozenset({
    "device", "dev", "gpu", "tpu", "accelerator", "chip", "core", "rank", "replica", "shard", "process",
    "proc", "host", "worker", "node",
})  # fmt: skip
POSITIONS = frozenset({"rank", "id", "idx", "index", "coord", "coordinate"})
_COUNTED = UNITS | {"partition", "stage", "peer"}
_PLURALS = {f"{unit}es" if unit.endswith("s") else f"{unit}s" for unit in _COUNTED}
_NOT_ONLY_DEVICES = {"worker", "node", "core", "proc", "partition", "stage", "peer", "w", "parallelism"}
_NUMBER_OF = {"n", "nb", "nr", "num", "number", "total"}
SCHEMES = {"cp", "tp", "dp", "sp", "pp", "ep", "mp", "fsdp", "ddp", "ulysses"}
_GROUPS = SCHEMES | {"world", "parallel", "mesh", "comm", "pg"}
# Counts that are written as one word, such as `ngpus`.
_JOINED = {"parallelism", *(f"{group}size" for group in _GROUPS)} | {
    prefix + unit for prefix in ("n", "num") for unit in _COUNTED | _PLURALS
}
_SIZED_GROUPS = (["axis"], ["get", "axis"], ["process", "group"])
_ABBREVIATIONS = SCHEMES | {"world", "ws"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_UNIT = "rank|device|gpu|tpu|shard|worker|process|proc|host|replica|node|partition|stage|peer|dev"
_GROUP = "world|group|parallel|mesh|comm|cp|tp|dp|sp|pp|ep|mp|fsdp"
_RANK = re.compile(
    rf"(.*_)?(rank|({_UNIT}|{_GROUP}|part|chunk|task|rank)_(id|idx|index))(_in_.*)?|shard|worker|me"
)
# The rank of a matrix, as in an adapter or a latent attention.
_OF_A_MATRIX = re.compile(r"(.*_)?([a-z]?lora|dora|adapter|low|full|matrix|svd|dt)_rank")
# Weak names: these mean a rank or a count only next to a name that leaves no doubt.
_WEAK_RANK = re.compile(r"index|idx|i|r|id|pid|part|position|slot|stage|node|host|process|replica")
_WEAK_COUNT = re.compile(
    r"n|k|count|size|total|(num_|n_)?(parts|chunks|splits|slices|pieces|ways|tasks)|(.*_)?group_size"
)
_SHARDING = re.compile(rf"shard|scatter|distribut|(^|_)({_UNIT})(e?s)?($|_)")
_RANKS = re.compile(rf"(.*_)?(ranks|workers|peers|({_UNIT})_groups?)")
_DROPS = frozenset({"drop", "dropped", "discard", "trim", "truncate", "skip"})
_REST = re.compile("last|remainder|tail|incomplete|partial|extra|uneven|leftover")
_DROP = re.compile(rf"(^|_)({'|'.join(_DROPS)})_?({_REST.pattern})(_|$)")
_KEEP = re.compile(r"(^|_)(keep|include|allow)_(remainder|tail|incomplete|partial|uneven|leftover)s?(_|$)")
_ADAPTIVE = re.compile(
    r"(^|_)([nr]?adam(w|ax)?|ada(grad|factor|belief|delta)|rmsprop|by_rms|lion|lamb|muon|factored)(_|$)"
)
_WHEREABOUTS = re.compile(
    r"(.*_)?(device|gpu|group|pg|mesh|backend|port|store|init_method)(_ids?|_type)?|(.*_)?group_size"
)
_PER_RANK = re.compile(
    r"(^|_)(batch(es)?|steps?|iters?|iterations|pad(ded|ding)?|sizes?|len|lengths?|shapes?|offsets?|time|elapsed"
    r"|seconds|secs?|ms|duration|latency|throughput|speed|mem|memory|bytes|ranks?|world|local|lr|scale|factor)$"
    r"|(^|_)(local|padded|per_(rank|device|gpu|sec|second))(_|$)"
)
_EACH_RANKS = re.compile(r"(^|_)(per|local|micro|batch_?size|bs|bsz)(_|$)")
_EVALUATION = ("eval", "valid", "test", "predict", "infer", "scor", "metric")
_TRIMS = re.compile(r"(^|_)(drop|trim|truncate)($|_)")
_TEST_CODE = re.compile(r"(^|/)(tests?/|testing/|test_[^/]*(/|$)|[^/]*_tests?(/|\.py$)|conftest\.py$)")


@lru_cache(maxsize=2**16)
def is_test_code(path: str) -> bool:
    """Whether a path, relative to the repository's root, is a test or a file that supports tests."""
    return bool(_TEST_CODE.search(path))


@cache
def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower().strip("_")


@lru_cache(maxsize=2**16)
def is_rank(name: str, weak: bool = False) -> bool:
    said = _snake(name)
    return bool((_WEAK_RANK if weak else _RANK).fullmatch(said)) and not _OF_A_MATRIX.fullmatch(said)


@lru_cache(maxsize=2**16)
def words(name: str) -> tuple[str, ...]:
    """Splits a name into lower-case words, so that `cpSize` and `CP_SIZE` compare equal."""
    return tuple(word.lower() for word in _WORD.findall(name))


@lru_cache(maxsize=2**16)
def is_count(name: str, weak: bool = False, may_be_list: bool = False) -> bool:
    """Whether it names a number of devices or ranks: `world_size` or `num_gpus`, but not `shard_size`.

    A bare plural such as `devices` does only if the value is known to be a number, and not `may_be_list`.
    """
    if weak:
        return bool(_WEAK_COUNT.fullmatch(_snake(name)))
    *before, last = said = words(name) or ("",)
    if last in POSITIONS:
        return False
    if "per" in said:
        return said[said.index("per") - 1] in _PLURALS | _JOINED | _ABBREVIATIONS
    if last in _JOINED or (last in _ABBREVIATIONS and not before):
        return True
    if last in ("size", "degree"):
        owner = next((word for word in reversed(before) if word not in ("group", "axis")), "")
        return owner in _GROUPS or (last == "size" and before[-2:] in _SIZED_GROUPS)
    if last in _PLURALS:
        return not _NUMBER_OF.isdisjoint(before) if before else not may_be_list
    previous = before[-1] if before else ""
    return (previous in _COUNTED and last in ("count", "num")) or (
        previous in ("n", "num") and last in _COUNTED
    )


@lru_cache(maxsize=2**16)
def counts_devices(name: str) -> bool:
    """Like `is_count`, but without what other programs count too, such as a loader's workers."""
    units = (word.removesuffix("s") for word in words(name))
    return is_count(name, may_be_list=True) and _NOT_ONLY_DEVICES.isdisjoint(units)


@cache
def lists_ranks(name: str) -> bool:
    return bool(_RANKS.fullmatch(_snake(name)))


def is_whereabouts(name: str) -> bool:
    """Whether it names the rank, or how the rank reaches the others."""
    return is_rank(name) or is_count(name) or bool(_WHEREABOUTS.fullmatch(_snake(name)))


def is_bookkeeping(name: str) -> bool:
    """Whether a result of this name describes the run, and not the data."""
    return bool(_PER_RANK.search(_snake(name)))


def is_size_per_rank(name: str) -> bool:
    return bool(_EACH_RANKS.search(_snake(name)))


def is_per_device(name: str) -> bool:
    return any(first == "per" and second in UNITS for first, second in pairwise(words(name)))


def is_batch_size(name: str) -> bool:
    said = {*words(name)}
    return any(word.endswith(("batch", "batchsize")) for word in said) or bool({"bs", "bsz"} & said)


def is_about_evaluation(name: str) -> bool:
    return any(word == "val" or word.startswith(_EVALUATION) for word in words(name))


def is_about_sharding(function: str) -> bool:
    return bool(_SHARDING.search(_snake(function)))


@lru_cache(maxsize=2**16)
def declares_drop(name: str) -> bool:
    """Whether it says that a remainder is dropped, as `drop_last` and `trim_to_multiple` do."""
    said = words(name)
    rounds = not _DROPS.isdisjoint(said) and not {"multiple", "divisible", "even"}.isdisjoint(said)
    return rounds or bool(_DROP.search("_".join(said)))


def drops_remainder(name: str, value: object) -> bool | None:
    """Whether this option, so set, asks for a remainder to be dropped. None if it is about something else."""
    if declares_drop(name):
        return value is True
    if _KEEP.search("_".join(words(name))):
        return value is False
    return True if isinstance(value, str) and value in _DROPS and _REST.search(name.lower()) else None


def admits_loss(docstring: str) -> bool:
    """Whether the docstring says that a remainder is dropped, and does not deny it."""
    said = set(_snake(docstring).split("_"))
    drops = any(word.startswith(("drop", "discard")) for word in said)
    return drops and bool({"remainder", "leftover"} & said) and not {"no", "not", "never", "without"} & said


@cache
def is_adaptive_optimizer(name: str) -> bool:
    return bool(_ADAPTIVE.search(_snake(name)))


def is_named_for_dropping(function: str) -> bool:
    return bool(_TRIMS.search(_snake(function)))


def names_a_scheme(name: str) -> bool:
    """Whether it speaks of one kind of parallelism, as `tp_size` and `tensor_parallel` do."""
    return not {*SCHEMES, "parallel"}.isdisjoint(words(name))
