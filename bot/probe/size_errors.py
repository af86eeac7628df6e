"""Reads errors that say that a size does not divide. Each framework lists its own wordings with these."""

import math
import re
from collections.abc import Callable

from .protocol import Indivisible

SIZE, WAYS, AXIS = r"(?P<size>\d{1,18})", r"(?P<ways>\d{1,18})", r"(?P<axis>\d{1,4})"
Reader = Callable[[re.Match[str], int], Indivisible]


def numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d{1,18}", text.replace("newaxis", "-1"))))


def split(subject: str = "", splitter: str = "", axis: int | None = None) -> Reader:
    """Reads the groups `size`, `axis` and `ways`. Without the last, the size is split over all devices."""

    def read(match: re.Match[str], count: int) -> Indivisible:
        found = {"axis": axis, "ways": count} | {
            k: int(v) for k, v in match.groupdict().items() if v.isdigit()
        }
        return Indivisible(found["size"], found["ways"], found["axis"], subject=subject, splitter=splitter)

    return read


def saying(account: str) -> Reader:
    """Fills the groups into a sentence."""
    return lambda match, count: Indivisible(account=account.format(match[0], **match.groupdict()))


def too_few_devices(match: re.Match[str], count: int) -> Indivisible:
    return Indivisible(account=match[0], too_few_devices=True)


def reshape(match: re.Match[str], count: int) -> Indivisible:
    """Reads the groups `size`, `target` and, if there is one, `source`."""
    size, target = int(match["size"]), numbers(match["target"])
    source = numbers(match.groupdict().get("source") or "")
    fixed = math.prod(length for length in target if length > 0)
    into = f"({', '.join(map(str, target))})"
    if size == count and count not in target:
        account = f"{count} devices do not fit the shape {into}"
        return Indivisible(account=account, about_mesh=True, shape=target, too_few_devices=fixed > count)
    unfit = f"an array of size {size} does not fit {into}"
    if count not in target:
        return Indivisible(size, account=f"{unfit}: the other axes multiply to {fixed}")
    axis = target.index(count)
    if axis < len(source) and source[:axis] == target[:axis] and source[axis] % count:
        return Indivisible(source[axis], count, axis, splitter=f"the reshape to {into}")
    return Indivisible(size, account=f"{unfit}, whose axis {axis} splits it {count} ways")


def _degrees(match: re.Match[str], count: int) -> Indivisible:
    said, wanted = match.string.partition("\n")[0], math.prod(numbers(match["degrees"]))
    return Indivisible(account=said, about_mesh="WORLD_SIZE" in said, too_few_devices=wanted > count)


# NumPy's, einops', and the checks of parallel degrees that training libraries make.
COMMON = (
    (rf"cannot reshape array of size {SIZE} into shape (?P<target>\(.*?\))", reshape),
    (rf"can't divide axis of length {SIZE} in chunks of {WAYS}", split("the rearranged axis")),
    (r"(?i)world.?size\W{1,3}\d+\W[^\d\n]{0,30}divisible by [^\d\n]{0,40}(?P<degrees>\d{1,9})", _degrees),
    (r"(?P<degrees>(\w{1,40}\(\d{1,9}\) \* ){1,9}\w{1,40}\(\d{1,9}\)) != WORLD_SIZE", _degrees),
)
