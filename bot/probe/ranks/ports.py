"""Gives each job its own ports and store files, where tests name fixed ones."""

import errno
import hashlib
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from ..patching import around
from ..project import Project

_THIS_HOST = ("", "localhost", "127.0.0.1", "0.0.0.0", "::", "::1")


class Ports:
    def __init__(self, project: Project, workers_test: Callable[[], bytes] | None) -> None:
        """`workers_test` gives the present test, if the ranks are xdist's workers.

        These pass their port on in a file that other jobs write too, so any port means that test's store. An
        earlier test's may still be open, with the addresses of its ranks in it.
        """
        self._project, self._workers_test = project, workers_test
        self._reserved: list[socket.socket] = []

        # A test's own server moves only if its port is taken, as programs that we cannot see may call it.
        @around(socket.socket, "bind")
        def binding(bind: Any, server: socket.socket, address: Any) -> None:
            if _is_local(address):
                self._refuse_if_a_store_has(address[1])
            try:
                bind(server, address)
            except OSError as error:
                if (
                    error.errno != errno.EADDRINUSE
                    or not _is_local(address)
                    or self._is_bound_here(address[1])
                ):
                    raise
                bind(server, (address[0], 0))
                with suppress(FileNotFoundError):
                    os.unlink(self._link("socket", address[1]))
                self.record(address[1], server.getsockname()[1], "socket")
            if _is_local(address):
                self.record(server.getsockname()[1], server.getsockname()[1], "socket")

        @around(socket.socket, "connect", "connect_ex")
        def connecting(connect: Any, client: socket.socket, address: Any) -> Any:
            if _is_local(address) and (port := self._known(address[1], "socket")):
                address = (address[0], port, *address[2:])
            return connect(client, address)

    def own_file(self, name: str) -> str:
        """Gives the job's own file in the place of one that other jobs would share."""
        if os.path.realpath(name).startswith(self._project.scratch + os.sep):
            return name
        digest = hashlib.sha256(os.fsencode(os.path.abspath(name))).hexdigest()[:16]
        return os.path.join(self._project.scratch, f"store-{digest}")

    def _refuse_if_a_store_has(self, port: int) -> None:
        """Raises for a port that a store was moved from, so that a search for a free one passes it over."""
        if (real := self._known(port)) and real != port:
            _bound(real).close()

    def _is_bound_here(self, port: int) -> bool:
        return self._known(port, "socket") == port

    def own_port(self, port: int) -> int:
        """Gives the job's own port in the place of a store's, the same in all its processes."""
        port = -int.from_bytes(self._workers_test(), "big") if self._workers_test else port
        if not self._known(port):
            # Bound and not listening, it keeps the port from others and lets the store have it.
            self._reserved.append(holder := _bound(0))
            self.record(holder.getsockname()[1], holder.getsockname()[1])
            self.record(port, holder.getsockname()[1])
        return self._known(port) or port

    def _link(self, kind: str, port: int) -> str:
        return os.path.join(self._project.scratch, f"{kind}-{port}")

    def record(self, port: int, real: int, kind: str = "port") -> None:
        """Maps a port for all processes. A link is made whole or not at all, so the first to ask decides."""
        with suppress(FileExistsError):
            os.symlink(str(real), self._link(kind, port))

    def _known(self, port: int, kind: str = "port") -> int | None:
        try:
            return int(os.readlink(self._link(kind, port)))
        except FileNotFoundError:
            return None


def _bound(port: int) -> socket.socket:
    """Binds a socket to the port, which fails only if something listens there."""
    with ExitStack() as on_error:
        holder = on_error.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        super(socket.socket, holder).bind(("", port))
        on_error.pop_all()
    return holder


def _is_local(address: Any) -> bool:
    return isinstance(address, tuple) and address[0] in _THIS_HOST
