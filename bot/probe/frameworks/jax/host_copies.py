"""Notices that hosts give other values for a part of a global array which they are meant to share.

JAX takes such copies to be equal, and checks that only in `device_put`.
"""

from __future__ import annotations

import hashlib
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from os import listdir
from typing import TYPE_CHECKING, Any

from ...patching import around
from ...project import module_of, past_ours
from ...protocol import CopiesDiffer, Locations
from ...ranks.files import mark
from ...record.contents import digest
from . import private

if TYPE_CHECKING:
    from ...instruments import Instruments

# For each test. A loop repeats its first steps, so the rest seldom shows more.
MAX_ARRAYS, MAX_ELEMENTS = 1000, 2**18


class HostCopies:
    def __init__(self, instruments: Instruments) -> None:
        self._instruments, self._test = instruments, b""
        # How many global arrays each line has made. That numbers them alike on all hosts.
        self._made = Counter[Locations]()

    def install(self, jax: Any) -> None:
        private.PUT_SHARDS.around(self._making)
        around(jax, "make_array_from_single_device_arrays")(self._making)

    def _making(self, make: Any, *args: Any, **kwargs: Any) -> Any:
        array = make(*args, **kwargs)
        if (test := self._instruments.shared.test) != self._test:
            self._test, self._made = test, Counter()
        # Each host may rightly give `pmap` its own unmapped arguments, and `jit` its own random key.
        is_own = module_of(past_ours(sys._getframe())) == private.PMAP or _may_be_key(array)
        if not (is_own or array.is_fully_addressable) and self._made.total() < MAX_ARRAYS:
            # An array that cannot be read must not fail the test.
            with suppress(Exception):
                self._compare(array)
        return array

    def _compare(self, array: Any) -> None:
        if _is_in_event_loop() or not (frames := self._instruments.project.stack()):
            return
        self._made[frames] += 1
        for index, values in _shared_parts(array):
            part = digest([self._test, frames, self._made[frames], array.shape, index])
            mark(folder := f"{self._instruments.job.scratch}/copies-{part}")
            mark(f"{folder}/{hashlib.blake2b(values.tobytes(), digest_size=12).hexdigest()}")
            if len(digests := listdir(folder)) > 1:
                name = f"{array.dtype}{list(array.shape)}"
                self._instruments.channel.send(CopiesDiffer(frames, name, frozenset(digests)))


def _is_in_event_loop() -> bool:
    """Its tasks end in any order, as when Orbax restores, so the hosts would number their arrays unalike."""
    with suppress(KeyError, RuntimeError):
        return bool(sys.modules["asyncio"].get_running_loop())
    return False


def _may_be_key(array: Any) -> bool:
    return str(array.dtype).startswith(("key", "uint32"))


def _shared_parts(array: Any) -> Iterator[tuple[str, Any]]:
    """Yields the place and the first values of each part that both this host and another hold."""
    import numpy

    own = {str(each.index): each for each in array.addressable_shards}
    here = array.sharding.addressable_devices
    elsewhere = {
        str(at)
        for device, at in array.sharding.devices_indices_map(array.shape).items()
        if device not in here
    }
    for index in sorted(own.keys() & elsewhere):
        yield index, numpy.asarray(own[index].data).ravel()[:MAX_ELEMENTS]
