"""A size-limited store on disk. A failed read or write counts as a miss, and never stops a review."""

import hashlib
import os
import tempfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

VARIABLE = "RANKSWEEP_CACHE"
MAX_BYTES = 96 * 2**20


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Folder:
    def __init__(self, path: Path, limit: int = MAX_BYTES, name: str = "outcomes") -> None:
        self._path, self._limit = path / name, limit

    @classmethod
    def of_user(
        cls, env: Mapping[str, str], limit: int = MAX_BYTES, name: str = "outcomes"
    ) -> "Folder | None":
        given = env.get(VARIABLE, "").strip()
        if given.lower() == "off":
            return None
        path = given or os.path.join(env.get("XDG_CACHE_HOME") or "~/.cache", "ranksweep")
        return cls(Path(path).expanduser(), limit, name)

    def read(self, key: str) -> bytes | None:
        file = self._file(key)
        with suppress(OSError, zlib.error):
            # The size is limited because a test can write to this folder too.
            data = (stream := zlib.decompressobj()).decompress(file.read_bytes(), self._limit)
            file.touch()
            return data if stream.eof else None
        return None

    def write(self, key: str, data: bytes) -> None:
        with suppress(OSError):
            self._path.mkdir(parents=True, exist_ok=True, mode=0o700)
            with tempfile.NamedTemporaryFile(dir=self._path, delete=False) as draft:
                draft.write(zlib.compress(data, 1))
            os.replace(draft.name, self._file(key))

    def keep(self, data: bytes) -> str:
        """Stores the data under its digest, and returns that key."""
        if self.read(key := digest(data)) != data:
            self.write(key, data)
        return key

    def prune(self) -> None:
        """Deletes the least recently used files until the rest fit the limit."""
        with suppress(OSError):
            files = [(file.stat(), file) for file in self._path.iterdir()]
            room = self._limit
            for status, file in sorted(files, key=lambda each: -each[0].st_mtime_ns):
                room -= max(status.st_size, status.st_blksize)
                if room < 0:
                    file.unlink()

    def _file(self, key: str) -> Path:
        return self._path / digest(key.encode(errors="surrogateescape"))
