"""Streams and events. On the CPU all work is done when its call returns, so there is nothing to wait for."""

from __future__ import annotations

import time
from typing import Any


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._at = 0.0

    def record(self, stream: Any = None) -> None:
        self._at = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        return (end_event._at - self._at) * 1000

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        return True


class Stream:
    cuda_stream = stream_id = priority = 0

    def __init__(self, device: Any = None, *args: Any, **kwargs: Any) -> None:
        self.device = device

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Stream) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        return True

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3
