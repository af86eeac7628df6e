"""Streams and events. On the CPU all work is done when its call returns, so there is nothing to wait for."""

import threading
import time
from contextlib import nullcontext
from functools import cache
from typing import Any, ClassVar

from ....patching import replace
from .devices import Devices


class _Thread(threading.local):
    def __init__(self) -> None:
        # Each device's current stream, unless that is its default one.
        self.streams: dict[int, Stream] = {}
        # The current device and streams outside each `with`.
        self.before: list[tuple[int | None, dict[int, Stream]]] = []


_thread = _Thread()


class _Done:
    def query(self) -> bool:
        return True

    def synchronize(self, *args: Any, **kwargs: Any) -> None:
        pass


class Event(_Done):
    wait = _Done.synchronize

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._at = 0.0

    def record(self, stream: Any = None) -> None:
        self._at = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        return (end_event._at - self._at) * 1000


class Stream(_Done):
    """It belongs to a device, which is current for as long as the stream is."""

    cuda_stream = stream_id = priority = 0
    wait_event = wait_stream = _Done.synchronize
    torch: ClassVar[Any]
    devices: ClassVar[Devices]

    def __init__(self, device: Any = None, *args: Any, **kwargs: Any) -> None:
        self.device_index = self.devices.checked(None) if device is None else self.devices.index(device)
        self.device = self.torch.device("cuda", self.device_index)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def make_current(self) -> None:
        _thread.streams[self.device_index] = self
        # A stream of the first device does not make up for a device that was never set.
        if self.devices.index() != self.device_index:
            self.devices.chosen = self.device_index

    def __enter__(self) -> "Stream":
        _thread.before.append((self.devices.chosen, dict(_thread.streams)))
        self.make_current()
        return self

    def __exit__(self, *error: object) -> None:
        self.devices.chosen, _thread.streams = _thread.before.pop()

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3


def simulate_streams(torch: Any, devices: Devices) -> None:
    Stream.torch, Stream.devices = torch, devices
    replace(torch.cuda, Stream=Stream, Event=Event)
    default = cache(torch.cuda.Stream)

    def of_device(device: Any = None) -> Any:
        return default(devices.index(device))

    def current(device: Any = None) -> Any:
        return _thread.streams.get(devices.index(device)) or of_device(device)

    def entering(stream: Any = None) -> Any:
        return stream if isinstance(stream, Stream) else nullcontext()

    for module in filter(None, [torch.cuda, getattr(torch, "accelerator", None)]):
        replace(
            module,
            current_stream=current,
            default_stream=of_device,
            stream=entering,
            StreamContext=entering,
            set_stream=lambda stream: stream.make_current() if isinstance(stream, Stream) else None,
        )
