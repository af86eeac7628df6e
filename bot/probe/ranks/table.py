"""A file through which ranks see how far the others have come, without waiting for them."""

import hashlib
import os

CELL = 8
_EMPTY = bytes(CELL)


class Table:
    """A column for each rank, and a row for each step. Each rank writes only its own column."""

    def __init__(self, path: str, column: int, width: int) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._column, self._width = column, width
        self._rows = 0

    def __del__(self) -> None:
        os.close(self._fd)

    def append(self, text: str) -> int:
        row, self._rows = self._rows, self._rows + 1
        self.write(row, text)
        return row

    def write(self, row: int, text: str | None) -> None:
        cell = _EMPTY if text is None else hashlib.blake2b(text.encode(), digest_size=CELL).digest()
        os.pwrite(self._fd, cell, (row * self._width + self._column) * CELL)

    def is_full(self, row: int) -> bool:
        return len(self._cells(row)) == self._width

    def disagrees(self, row: int) -> bool:
        return len(set(self._cells(row))) > 1

    def _cells(self, row: int) -> list[bytes]:
        content = os.pread(self._fd, self._width * CELL, row * self._width * CELL)
        return [cell for at in range(0, len(content), CELL) if (cell := content[at : at + CELL]) != _EMPTY]
