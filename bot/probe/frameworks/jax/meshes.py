"""Sees which mesh axes code runs with, and gives all devices to an axis on which a test puts fewer."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from ...names import is_test_code
from ...patching import around
from ...project import module_of, past_ours
from ...protocol import SizeOverruled
from . import private
from .draws import mapped_axes

if TYPE_CHECKING:
    from ...instruments import Instruments


def axes_in_reach(jax: Any, values: Collection[Any]) -> dict[str, int]:
    """Gives the sizes of the mapped axes, and of those of the current mesh and the meshes among `values`."""
    entered: Any = getattr(getattr(private.ENTERED_MESHES.get(), "env", None), "physical_mesh", None)
    found = [*mapped_axes().items()]
    for value in (*values, entered, private.ABSTRACT_MESH.get(bool)()):
        mesh = value.mesh if type(value) is jax.sharding.NamedSharding else value
        if type(mesh) in (jax.sharding.Mesh, jax.sharding.AbstractMesh):
            found += mesh.shape.items()
    # Code that is handed its devices runs on those.
    if not found and (most := max((_devices_in(jax, value) for value in values), default=0)):
        return {"": most}
    # `pmap` makes up a name if it is given none.
    return dict(sorted((name if isinstance(name, str) else "", size) for name, size in found))


def _devices_in(jax: Any, value: Any) -> int:
    is_array = type(value) is sys.modules["numpy"].ndarray
    items = value.flat if is_array else value if type(value) in (list, tuple) else ()
    return len(items) if all(type(each) is jax.Device for each in items) else 0


class Widening:
    def __init__(self, instruments: Instruments) -> None:
        self._instruments, self._is_overruled = instruments, False

    def install(self, jax: Any) -> None:
        import numpy

        axis, count = self._instruments.job.axis, self._instruments.job.count

        @around(jax.sharding.Mesh, "__new__")
        def making(new: Any, cls: type, devices: Any, axis_names: Any, *args: Any, **kwargs: Any) -> Any:
            names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
            if (
                dict(zip(names, numpy.shape(devices), strict=False)).get(axis, count) < count
                and _is_asked_for()
            ):
                devices = numpy.reshape(jax.devices(), [-1 if name == axis else 1 for name in names])
                self._is_overruled |= self._may_keep_its_size()
                self.start()
            return new(cls, devices, names, *args, **kwargs)

    def start(self) -> None:
        """A later test may use the same mesh."""
        if self._is_overruled:
            self._instruments.channel.send(SizeOverruled())

    def _may_keep_its_size(self) -> bool:
        """Whether the project makes the mesh, and not in a helper that a test calls with plain numbers."""
        project = self._instruments.project
        own = []
        for frame in project.callers():
            if is_test_code(project.path(frame.f_code.co_filename) or ""):
                break
            own.append(frame)
        if len(own) != 1:
            return bool(own)
        code = own[0].f_code
        given = map(own[0].f_locals.get, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        return code.co_name == "<module>" or any(type(each).__module__ != "builtins" for each in given)


def _is_asked_for() -> bool:
    """JAX also makes meshes for its own use, as for `pmap` and for one host's part of another."""
    frame = past_ours(sys._getframe())
    return not module_of(frame).startswith(private.INTERNALS) or frame.f_code.co_name == "make_mesh"
