"""Shares among all processes of a job which test runs, and whether ranks have communicated."""

import hashlib
import mmap
import os

_WORD = 8


class SharedState:
    def __init__(self, scratch: str) -> None:
        fd = os.open(os.path.join(scratch, "board"), os.O_RDWR | os.O_CREAT, 0o600)
        os.ftruncate(fd, 2 * _WORD)
        self._memory = mmap.mmap(fd, 2 * _WORD)
        os.close(fd)

    @property
    def test(self) -> bytes:
        """Changes with the running test. Ranks may serve one test after another."""
        return self._memory[:_WORD]

    def start(self, test: str) -> None:
        self._memory[:_WORD] = self.key(test)

    @staticmethod
    def key(test: str) -> bytes:
        return hashlib.blake2b(test.encode(errors="replace"), digest_size=_WORD).digest()

    @property
    def activity(self) -> bytes:
        """Changes whenever a rank communicates."""
        return self._memory[_WORD:]

    def note_activity(self) -> None:
        self._memory[_WORD:] = os.urandom(_WORD)
