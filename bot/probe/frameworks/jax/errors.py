"""What JAX's errors mean."""

import math
import re

from ...protocol import Indivisible
from ...size_errors import AXIS, SIZE, WAYS, numbers, reshape, split, too_few_devices
from . import private


def _over_mesh(match: re.Match[str], count: int, names: list[str]) -> Indivisible:
    # pmap makes a mesh of its own, and wants a device for each entry.
    if private.PMAP_AXIS in match.string and int(match["size"]) > int(match["ways"]):
        return too_few_devices(match, count)
    quoted = [f'"{name}"' for name in names if not name.startswith("_")]
    return split(splitter=f"mesh axis {' x '.join(quoted)}" if quoted else "")(match, count)


def _sharding(match: re.Match[str], count: int) -> Indivisible:
    axis, names = int(match["axis"]), []
    if spec := re.search(r"spec=(?:P|PartitionSpec)\(((?:[^()]|\([^()]*\))*)\)", match.string):
        entries = re.findall(r"\([^()]*\)|[^,\s][^,]*", spec[1])
        names = re.findall(r"'([^']+)'", "".join(entries[axis : axis + 1]))
    return _over_mesh(match, count, [name for name in names if f"'{name}': 1," not in match.string])


def _shard_map(match: re.Match[str], count: int) -> Indivisible:
    return _over_mesh(match, count, re.findall(r"'([^']+)'", match["mesh"]))


def _mesh(match: re.Match[str], count: int) -> Indivisible:
    shape = numbers(match["shape"])
    account = f"the mesh shape {match['shape']} has size {math.prod(shape)}, and there are {count} devices"
    return Indivisible(
        account=account, about_mesh=True, shape=shape, too_few_devices=math.prod(shape) > count
    )


_ALL_TO_ALL = split("the split axis of all_to_all")
SIZES = (
    (rf"array axis {AXIS} is partitioned {WAYS} times, but .{{0,40}}dimension size (is )?{SIZE}", _sharding),
    (rf"dimension {AXIS} should be divisible by {WAYS}, but it is equal to {SIZE}", _sharding),
    (
        rf"axis {AXIS} \(of size {SIZE}\) to mesh ax[ie]s (?P<mesh>.+?) \(of (total )?size {WAYS}\)",
        _shard_map,
    ),
    (rf"reshape array of shape (?P<source>\(.*?\)) \(size {SIZE}\) into shape (?P<target>\S.*?\))", reshape),
    (r"the product of mesh_shape (?P<shape>[(\[].*?[)\]])", _mesh),
    (
        rf"scatter dimension size {SIZE} must (be divisible by|match) shard.count {WAYS}",
        split("the scattered axis"),
    ),
    (rf"split_axis \({SIZE}\) has to be divisible by .* \({WAYS}\)", _ALL_TO_ALL),
    (rf"shape\[split_axis\], but they are {WAYS} and {SIZE}", _ALL_TO_ALL),
    (r"requires \d+ logical devices, but only \d+", too_few_devices),
)
NEEDS_GPU = (
    r"not found for platform cpu",
    r"Only interpret mode is supported on CPU",
    r"Unknown backend:? '?(gpu|cuda|rocm|tpu)",
    r"No (FFI handler|registered implementation) .* (platform )?Host",
    r"cuDNN is not detected",
)
# In an error or a skip's reason.
WANTS_PROCESSES = (
    r"jax\.distributed\.initialize|coordinator_address should be|process_count"
    r"|(?i:multi.?(host|process)|(\d|two|multiple|several) (hosts|processes))"
)
UNSUPPORTED = {
    r"jax\.distributed\.initialize|coordinator_address should be": "it needs several JAX processes",
    "RESOURCE_EXHAUSTED": "this host ran out of memory",
}
