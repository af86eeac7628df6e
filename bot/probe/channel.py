"""Sends messages to the parent, from any process of a test."""

import json
import os
from typing import Any, NoReturn

from .project import Project
from .protocol import GpuNeeded, Message


class NeedsGpu(Exception):
    """The test has reached something that cannot be simulated."""


class Channel:
    """Appends one message a line to a file, unbuffered, so that a crash loses nothing that was sent."""

    def __init__(self, path: str, project: Project) -> None:
        self.fd, self.project = os.open(path, os.O_WRONLY | os.O_APPEND), project
        # Bound now: a test may have these patched when we need them.
        self._write, self._encode = os.write, json.JSONEncoder(ensure_ascii=False, default=_fields).encode

    def move(self, old: str, new: str) -> None:
        """Continues in the file `new`, which first gets all messages but the last."""
        with open(old, "rb") as sent, open(new, "ab") as file:
            file.writelines(sent.readlines()[:-1])
            os.dup2(file.fileno(), self.fd, inheritable=False)

    def send(self, message: Message) -> None:
        self._write(self.fd, f"{type(message).__name__} {self._encode(message)}\n".encode(errors="replace"))

    def needs_gpu(self, why: str) -> NoReturn:
        """Stops the test. The parent is told too, as the test may catch the exception or expect one."""
        self.send(GpuNeeded(why))
        raise NeedsGpu(why)


def _fields(value: Any) -> object:
    return sorted(value) if isinstance(value, frozenset) else vars(value)
