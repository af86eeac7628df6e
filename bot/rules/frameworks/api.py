"""What rules and edits need to know about a framework. A call is given by the last part of its name."""

from typing import NamedTuple


class WorldSizeApi(NamedTuple):
    """How a process that runs as one rank asks for the number of ranks."""

    module: str
    call: str
    # Calls on the same module. One of them shows what a function calls the module.
    related: tuple[str, ...]


class FrameworkApi(NamedTuple):
    package: str
    # The code that an edit writes for the device count. `{}` stands for the package.
    device_count: str
    # Calls that return the number of devices or ranks, the usual one first; and calls that list the devices.
    count_queries: tuple[str, ...]
    device_listings: tuple[str, ...] = ()
    # Calls whose numbers are numbers of devices, and not sizes of data.
    take_a_count: tuple[str, ...] = ()
    # Transformations whose function sees other shapes than its caller passes.
    maps: tuple[str, ...] = ()
    run_on_devices: tuple[str, ...] = ()
    collectives: tuple[str, ...] = ()
    # Calls that overwrite their first argument with what other ranks send.
    fill_a_list: tuple[str, ...] = ()
    # Names whose use makes code depend on the topology, beside the counts: those that only ask, and those
    # that communicate or place data. With a dot, a name must come from that module, or be anything in it.
    asks: tuple[str, ...] = ()
    acts: tuple[str, ...] = ()
    # What such a module has that does not depend on it.
    harmless: tuple[str, ...] = ()
    # Settings that must be made before the backend starts, and whether asking for the count starts it.
    backend_settings: tuple[str, ...] = ()
    count_starts_backend: bool = False
    # The call that counts one host's devices. An edit writes it where the code uses only that one.
    local_device_count: str = ""
    world_size: WorldSizeApi | None = None
    # For each module that can do so, the code that adds `{missing}` rows of zeros to the array `{x}`.
    padding: tuple[tuple[str, str], ...] = ()
