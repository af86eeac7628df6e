"""Reads the many ways in which JAX, NumPy, PyTorch and projects say that a size does not divide."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from bot.probe.names import is_count
from bot.run.results import HANG, Failure


@dataclass(frozen=True)
class Reading:
    text: str
    size: int | None = None
    # The test wants more devices than there are, which is no bug.
    too_few: bool = False


def read_failure(failure: Failure, count: int) -> Reading | None:
    """None if the failure is of another sort."""
    if uneven := failure.uneven:
        reading = _split(uneven.axis, uneven.size, uneven.divisor)
        # `world_size % tensor_parallel` only asks for more ranks.
        is_world = uneven.size == count and is_count(uneven.axis)
        return replace(reading, too_few=is_world and uneven.divisor > count)
    if failure.type == HANG:
        return _unequal_shards(failure.message, count)
    for pattern, read in _FACES:
        if match := re.search(pattern, failure.message):
            return read(match, count)
    # A test's own assertion may quote any word.
    said = failure.message.partition("\n")[0]
    if not said.startswith("assert ") and _REFUSAL.search(said):
        return Reading(failure.summary)
    return None


def _split(axis: str, size: int, divisor: int, by: str = "") -> Reading:
    whose = f"{axis} has size {size}" if axis.startswith(("axis", "the ")) else f"`{axis}` is {size}"
    return Reading(
        f"{whose}; {by} splits it {divisor} ways" if by else f"{whose} and is split {divisor} ways", size
    )


def _unequal_shards(picture: str, count: int) -> Reading | None:
    """All ranks wait in one gathering, with the sizes that `chunk` or `tensor_split` leaves.

    Two sizes show no pattern: they may be of data that is ragged by nature.
    """
    waits = [_GATHERING.fullmatch(part) for part in picture.split("; ")]
    if not all(waits) or len({wait["at"] for wait in waits if wait}) > 1:
        return None
    shares = [(int(w["last"] or w["first"]) - int(w["first"]) + 1, int(w["size"])) for w in waits if w]
    if count < 3 or sum(ranks for ranks, _ in shares) != count or len(shares) != 2:
        return None
    (_, first), (rest, second) = shares
    is_cut = second < first and (rest == 1 or first % (first - second) == 0)
    return Reading(f"the shards are unequal: {picture}") if is_cut else None


def _degrees(match: re.Match[str], count: int) -> Reading:
    return Reading(match.string.partition("\n")[0], too_few=math.prod(_numbers(match["degrees"])) > count)


def _saying(text: str) -> Callable[[re.Match[str], int], Reading]:
    return lambda match, count: Reading(text.format(**match.groupdict()))


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d{1,18}", text.replace("newaxis", "-1"))]


def _mesh_axes(names: list[str]) -> str:
    # pmap makes a mesh of its own, whose axis the user never named.
    quoted = [f'"{name}"' for name in names if not name.startswith("_")]
    return f"mesh axis {' x '.join(quoted)}" if quoted else ""


def _sharding(match: re.Match[str], count: int) -> Reading:
    axis, names = int(match["axis"]), []
    if spec := re.search(r"spec=(?:P|PartitionSpec)\(((?:[^()]|\([^()]*\))*)\)", match.string):
        entries = re.findall(r"\([^()]*\)|[^,\s][^,]*", spec[1])
        names = re.findall(r"'([^']+)'", "".join(entries[axis : axis + 1]))
    splitting = [name for name in names if f"'{name}': 1," not in match.string]
    return _split(f"axis {axis}", int(match["size"]), int(match["by"]), _mesh_axes(splitting))


def _shard_map(match: re.Match[str], count: int) -> Reading:
    by = _mesh_axes(re.findall(r"'([^']+)'", match["mesh"]))
    return _split(f"axis {match['axis']}", int(match["size"]), int(match["by"]), by)


def _reshape(match: re.Match[str], count: int) -> Reading:
    size, target = int(match["size"]), _numbers(match["target"])
    source = _numbers(match.groupdict().get("source") or "")
    fixed = math.prod(length for length in target if length > 0)
    into = f"({', '.join(map(str, target))})"
    if size == count and count not in target:
        return Reading(f"{count} devices do not fit the shape {into}", too_few=fixed > count)
    axis = target.index(count) if count in target else None
    if axis is not None and axis < len(source) and source[:axis] == target[:axis] and source[axis] % count:
        return _split(f"axis {axis}", source[axis], count, f"the reshape to {into}")
    if axis is not None:
        return Reading(
            f"an array of size {size} does not fit {into}, whose axis {axis} splits it {count} ways", size
        )
    return Reading(f"an array of size {size} does not fit {into}: the other axes multiply to {fixed}", size)


def _mesh(match: re.Match[str], count: int) -> Reading:
    wanted = math.prod(_numbers(match["shape"]))
    text = f"the mesh shape {match['shape']} has size {wanted}, and there are {count} devices"
    return Reading(text, too_few=wanted > count)


def _named(axis: str) -> Callable[[re.Match[str], int], Reading]:
    return lambda match, count: _split(axis, int(match["size"]), int(match["by"]))


def _too_few(match: re.Match[str], count: int) -> Reading:
    return Reading(match[0], too_few=True)


_SIZE, _BY, _AXIS = r"(?P<size>\d{1,18})", r"(?P<by>\d{1,18})", r"(?P<axis>\d{1,4})"
_FACES: list[tuple[str, Callable[[re.Match[str], int], Reading]]] = [
    (rf"array axis {_AXIS} is partitioned {_BY} times, but .{{0,40}}dimension size (is )?{_SIZE}", _sharding),
    (rf"dimension {_AXIS} should be divisible by {_BY}, but it is equal to {_SIZE}", _sharding),
    (
        rf"axis {_AXIS} \(of size {_SIZE}\) to mesh ax[ie]s (?P<mesh>.+?) \(of (total )?size {_BY}\)",
        _shard_map,
    ),
    (
        rf"cannot reshape array of shape (?P<source>\(.*?\)) \(size {_SIZE}\) into shape (?P<target>\S.*?\))",
        _reshape,
    ),
    (rf"cannot reshape array of size {_SIZE} into shape (?P<target>\(.*?\))", _reshape),
    (rf"shape '(?P<target>\[.*?\])' is invalid for input of size {_SIZE}", _reshape),
    (r"the product of mesh_shape (?P<shape>[(\[].*?[)\]])", _mesh),
    (
        rf"scatter dimension size {_SIZE} must (be divisible by|match) shard.count {_BY}",
        _named("the scattered axis"),
    ),
    (rf"split_axis \({_SIZE}\) has to be divisible by .* \({_BY}\)", _named("the split axis of all_to_all")),
    (rf"shape\[split_axis\], but they are {_BY} and {_SIZE}", _named("the split axis of all_to_all")),
    (rf"all_to_all_single cannot split {_SIZE} rows over {_BY} ranks", _named("axis 0")),
    (rf"can't divide axis of length {_SIZE} in chunks of {_BY}", _named("the rearranged axis")),
    (
        r"::(?P<op>\w+): invalid tensor size at index \d+ \(expected (?P<a>\(.*?\)), got (?P<b>\(.*?\))",
        _saying("the shards given to {op} are unequal: {a} and {b}"),
    ),
    (
        r"::scatter: Incorrect input list size (?P<a>\d+)\. Input list size should be (?P<b>\d+)",
        _saying("scatter is given {a} pieces for {b} ranks"),
    ),
    (r"(?i)world.?size\W{1,3}\d+\W[^\d\n]{0,30}divisible by [^\d\n]{0,40}(?P<degrees>\d{1,9})", _degrees),
    (r"(?P<degrees>(\w{1,40}\(\d{1,9}\) \* ){1,9}\w{1,40}\(\d{1,9}\)) != WORLD_SIZE", _degrees),
    (
        r"::allgather: invalid output tensor list at index \d+ \(expected length (?P<b>\d+), got (?P<a>\d+)",
        _saying("the output of all_gather makes {a} pieces for {b} ranks"),
    ),
    (
        rf"outputShape\[0\] \* worldSize == inputShape\[0\] \(\d+ vs\. {_SIZE}\)",
        lambda match, count: _split("axis 0", int(match["size"]), count, "reduce_scatter"),
    ),
    (
        r"(output|input) tensor (size )?must be (equal to|the same size as) [\w ]{0,20}world.size[\w ]*",
        lambda match, count: Reading(match[0]),
    ),
    (
        rf"Provided sizes (?P<target>\[.*?\]) don't multiply up to the size of dim \d+ \({_SIZE}\)",
        _reshape,
    ),
    (
        rf"dimension {_AXIS} \(size {_SIZE}\) is not evenly divisible by mesh dimension \d+ \(size {_BY}\)",
        lambda match, count: _split(
            f"axis {match['axis']}", int(match["size"]), int(match["by"]), "the mesh"
        ),
    ),
    (r"requires \d+ logical devices, but only \d+", _too_few),
    (r"invalid device ordinal|Mesh should not be bigger than default world size", _too_few),
]
_GATHERING = re.compile(
    r"ranks? (?P<first>\d{1,9})(-(?P<last>\d{1,9}))? waits? in (all_)?gather of (?P<size>\d{1,18}) (?P<at>.*)"
)
_REFUSAL = re.compile(
    r"divisible|multiple of|evenly|uneven shard|equal division|(not|must|to) divide\b", re.IGNORECASE
)
