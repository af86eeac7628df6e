"""A folder in which the processes of one review leave compiled code for each other."""

import os
from contextlib import suppress
from io import FileIO

from .replay.lockdown import Blocked

# The most that one process may write.
MAX_BYTES = 128 * 2**20


class Store:
    def __init__(self, folder: str) -> None:
        self._folder, self._room = folder, MAX_BYTES

    def read(self, key: str) -> bytes | None:
        # Not `open`, which a test may have replaced.
        with suppress(OSError), FileIO(f"{self._folder}/{key}") as file:
            return file.readall()
        return None

    def write(self, key: str, data: bytes) -> None:
        if len(data) <= self._room:
            self._room -= len(data)
            draft = f"{self._folder}/{key}.{os.getpid()}"
            # A replay may write nothing.
            with suppress(OSError, Blocked), FileIO(draft, "x") as file:
                if file.write(data) == len(data):
                    os.rename(draft, f"{self._folder}/{key}")
