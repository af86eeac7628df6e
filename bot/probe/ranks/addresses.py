"""Gives each job its own ports and store files, where tests name fixed ones."""

from __future__ import annotations

import errno
import hashlib
import os
import socket
from contextlib import ExitStack, suppress
from typing import Any

from ..job import Project
from ..patching import around

_THIS_HOST = ("", "localhost", "127.0.0.1", "0.0.0.0", "::", "::1")


class Addresses:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._reserved: list[socket.socket] = []

    def install_stores(self, dist: Any) -> None:
        @around(dist.TCPStore, "__init__")
        def by_port(make: Any, store: Any, *args: Any, **kwargs: Any) -> None:
            given = dict(zip(("host_name", "port"), args, strict=False), **kwargs)
            host, port = given.pop("host_name"), given.pop("port")
            is_open = given.get("master_listen_fd") is not None
            make(store, host, port if is_open or not port else self._own(port), *args[2:], **given)
            # The store's own port is passed on to other ranks.
            self._record(store.port, store.port)

        @around(dist.FileStore, "__init__")
        def by_file(make: Any, store: Any, file_name: str, *args: Any, **kwargs: Any) -> None:
            if not os.path.realpath(file_name).startswith(self._project.scratch + os.sep):
                name = hashlib.sha256(os.fsencode(os.path.abspath(file_name))).hexdigest()[:16]
                file_name = os.path.join(self._project.scratch, f"store-{name}")
            make(store, file_name, *args, **kwargs)

    def install_sockets(self) -> None:
        """A test's own server moves only if its port is taken, as programs that we cannot see may call it."""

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
                self._record(address[1], server.getsockname()[1], "socket")
            if _is_local(address):
                self._record(server.getsockname()[1], server.getsockname()[1], "socket")

        @around(socket.socket, "connect", "connect_ex")
        def connecting(connect: Any, client: socket.socket, address: Any) -> Any:
            if _is_local(address) and (port := self._known(address[1], "socket")):
                address = (address[0], port, *address[2:])
            return connect(client, address)

    def _refuse_if_a_store_has(self, port: int) -> None:
        """A search for a free port must not find the one that a store was moved from."""
        if (real := self._known(port)) and real != port:
            _bound(real).close()

    def _is_bound_here(self, port: int) -> bool:
        return self._known(port, "socket") == port

    def _own(self, port: int) -> int:
        if not self._known(port):
            # Bound and not listening, it keeps the port from others and lets the store have it.
            self._reserved.append(holder := _bound(0))
            self._record(holder.getsockname()[1], holder.getsockname()[1])
            self._record(port, holder.getsockname()[1])
        return self._known(port) or port

    def _link(self, kind: str, port: int) -> str:
        return os.path.join(self._project.scratch, f"{kind}-{port}")

    def _record(self, port: int, real: int, kind: str = "port") -> None:
        """A link is made whole or not at all, so the first rank to ask decides."""
        with suppress(FileExistsError):
            os.symlink(str(real), self._link(kind, port))

    def _known(self, port: int, kind: str = "port") -> int | None:
        try:
            return int(os.readlink(self._link(kind, port)))
        except FileNotFoundError:
            return None


def _bound(port: int) -> socket.socket:
    """It raises only if something listens there."""
    with ExitStack() as on_error:
        holder = on_error.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        super(socket.socket, holder).bind(("", port))
        on_error.pop_all()
    return holder


def _is_local(address: Any) -> bool:
    return isinstance(address, tuple) and address[0] in _THIS_HOST
