"""Streams and events. On the CPU all work is done when its call returns, so there is nothing to wait for."""

import time
from typing import Any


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
    cuda_stream = stream_id = priority = 0
    wait_event = wait_stream = __exit__ = _Done.synchronize

    def __init__(self, device: Any = None, *args: Any, **kwargs: Any) -> None:
        self.device = device

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def __enter__(self) -> "Stream":
        return self

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3
