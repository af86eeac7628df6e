"""Rule: a literal size is split over a JAX mesh axis that grows with the device count."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bot.model import Kind, listed, on_devices
from bot.rules.counts import arithmetic, follows_count, is_all_devices
from bot.rules.evaluation import chosen, counts_reaching, number_at
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.shapes import Shape, dimensions, shape_of

# A large count, to tell an axis that grows with the count from one of a fixed size.
_MANY = 720
_SPECS = ("PartitionSpec", "P")
_MESHES = ("Mesh", "make_mesh")


class ShardedAxis(NamedTuple):
    """One dimension of an array, split over the named axes."""

    dimension: int
    size: Term
    axes: tuple[str, ...]
    ways: int
    call: Term


def literal_on_mesh(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    if not trace.find(_builds_mesh, Op.CALL):
        return
    at_scale = {(id(found.call), found.axes): found.ways for found in _sharded_axes(trace, _MANY)}
    refused: dict[tuple[int, int], dict[int, tuple[Term, ShardedAxis]]] = defaultdict(dict)
    for count in counts:
        for found in _sharded_axes(trace, count):
            if at_scale.get((id(found.call), found.axes), found.ways) == found.ways:
                continue
            for literal, size in _literals(found.size, count):
                if size % found.ways and counts_reaching(trace, found.call.site, [count]):
                    refused[id(literal.site), size].setdefault(count, (literal, found))
    for (_, size), by_count in refused.items():
        literal, found = by_count[min(by_count)]
        axes = listed(f'"{axis}"' for axis in found.axes)
        message = (
            f"A fixed size of {size} is split over mesh axis {axes}, which grows with the device count, "
            f"and does not divide on {on_devices(by_count)}. Make it a multiple of `jax.device_count()`."
        )
        yield StaticEvidence(Kind.INDIVISIBLE, literal.location, message, size=size, axis=found.dimension)


def _builds_mesh(call: Term) -> bool:
    return call.name in _MESHES


def _literals(dimension: Term, count: int) -> Iterator[tuple[Term, int]]:
    for option in dimension.args if dimension.op is Op.ANY else (dimension,):
        option = chosen(option, count)
        size = number_at(option, count)
        if size is not None and size > 0 and not follows_count(option):
            written = (chosen(part, count) for part in walk(option, arithmetic))
            yield from [(part, size) for part in written if part.integer is not None][:1]


def _sharded_axes(trace: Trace, count: int) -> Iterator[ShardedAxis]:
    ambient = None
    for term in trace.terms:
        if term.is_call("set_mesh", "use_mesh", "__enter__") and term.args:
            ambient = term.args[0] if chosen(term.args[0], count).is_call(*_MESHES) else ambient
        elif term.op in (Op.CALL, Op.APPLY):
            for shape, layout, mesh in _laid_out(term, count):
                yield from _split(shape, chosen(layout, count), mesh or ambient, term, count)


def _laid_out(call: Term, count: int) -> Iterator[tuple[Shape, Term, Term | None]]:
    """Yields each shape that the call places, with its sharding or spec, and the mesh if it names one."""
    if call.op is Op.APPLY:
        wrapper = call.args[0]
        mesh = wrapper.argument(1, "mesh") if wrapper.name == "shard_map" else None
        layouts = wrapper.argument(2, "in_specs") if wrapper.name == "shard_map" else None
        has_static_arguments = {"static_argnums", "static_argnames"} & {*wrapper.keywords}
        if wrapper.name in ("jit", "pjit") and not has_static_arguments:
            layouts = wrapper.keywords.get("in_shardings")
        if layouts:
            each = layouts.args if layouts.op is Op.TUPLE else [layouts] * len(call.args)
            for tree, layout in zip(call.args[1:], each, strict=False):
                yield from ((shape, leaf, mesh) for shape, leaf in _leaves(tree, layout, count))
    elif call.name in ("device_put", "reshard") and call.args:
        if placed := call.argument(1, "device", "out_shardings"):
            yield from ((shape, leaf, None) for shape, leaf in _leaves(call.args[0], placed, count))
    elif call.name == "make_array_from_callback":
        if placed := call.argument(1, "sharding"):
            yield dimensions(call.argument(0, "shape"), count), placed, None
    elif call.name == "make_array_from_process_local_data":
        if (placed := call.argument(0, "sharding")) and (data := call.argument(1, "local_data")):
            yield shape_of(data, count), placed, None
    elif placed := call.keywords.get("out_sharding") or call.keywords.get("device"):
        yield shape_of(call, count), placed, None


def _leaves(tree: Term, layout: Term, count: int) -> Iterator[tuple[Shape, Term]]:
    if tree.op not in (Op.DICT, Op.TUPLE, Op.ANY):
        yield shape_of(tree, count), layout
        return
    for position, (key, leaf) in enumerate([*tree.keywords.items(), *(("", arg) for arg in tree.args)]):
        own = layout.argument(position, key) if layout.op is tree.op else layout
        if own and leaf.op is not Op.TUPLE:
            yield shape_of(leaf, count), own


def _split(shape: Shape, layout: Term, mesh: Term | None, call: Term, count: int) -> Iterator[ShardedAxis]:
    spec: Term | None = layout
    if layout.is_call("NamedSharding"):
        mesh, spec = layout.argument(0, "mesh"), layout.argument(1, "spec")
    if not (shape and mesh and spec and (spec := chosen(spec, count)).is_call(*_SPECS)):
        return
    sizes = _axis_sizes(chosen(mesh, count), count)
    for dimension, (size, entry) in enumerate(zip(shape, spec.args, strict=False)):
        axes = _axis_names(entry, count)
        if axes and all(axis in sizes for axis in axes):
            yield ShardedAxis(dimension, size, axes, math.prod(sizes[axis] for axis in axes), call)


def _axis_names(names: Term | None, count: int) -> tuple[str, ...]:
    texts = tuple(chosen(name, count).text or "" for name in dimensions(names, count))
    return texts if all(texts) else ()


def _axis_sizes(mesh: Term, count: int) -> dict[str, int]:
    """Maps each axis to its size. Empty unless the mesh can be built at this count and has every device."""
    if not mesh.is_call(*_MESHES) or not (first := mesh.argument(0, "devices", "axis_shapes")):
        return {}
    first = chosen(first, count)
    sizes: list[int | None]
    if mesh.name == "Mesh" and is_all_devices(first):
        sizes = [count]
    else:
        sizes = [number_at(size, count) for size in _grid(mesh.name, first, count)]
    known = [size for size in sizes if size is not None and size > 0]
    if sizes.count(-1) == 1:
        known.insert(sizes.index(-1), count // math.prod(known))
    names = _axis_names(mesh.argument(1, "axis_names"), count)
    fits = len(known) == len(sizes) == len(names) and math.prod(known) == count
    return dict(zip(names, known, strict=True)) if fits else {}


def _grid(builder: str, first: Term, count: int) -> Shape:
    if builder == "make_mesh":
        return dimensions(first, count)
    if first.is_call("create_device_mesh"):
        return dimensions(first.argument(0, "mesh_shape"), count)
    if first.is_call("reshape") and first.args and is_all_devices(first.args[0]):
        return shape_of(first, count)
    return ()
