"""Requests with no valid signature, of the kinds that could fill a server's memory. For loopback only."""

import asyncio
import gzip
from contextlib import suppress
from functools import cache

_MIB = 2**20
_ZEROS = bytes(_MIB)
# Well formed, so the service must read the body to refuse it.
_HEAD = f"POST /webhook HTTP/1.1\r\nHost: x\r\nX-Hub-Signature-256: sha256={'0' * 64}\r\n".encode()


@cache
def _bomb():
    return gzip.compress(bytes(24 * _MIB))


def packed():
    return [_HEAD + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(_bomb()), _bomb()]


def slow():
    """It stops a little short of its end, and stays."""
    return [_HEAD + b"Content-Length: %d\r\n\r\n" % (_MIB + 1), _ZEROS]


def huge():
    return [_HEAD + b"Content-Length: %d\r\n\r\n" % (25 * _MIB), *[_ZEROS] * 25]


def endless():
    return [_HEAD + b"Transfer-Encoding: chunked\r\n\r\n", *[b"100000\r\n", _ZEROS, b"\r\n"] * 40]


def long_headers():
    return [_HEAD, *(b"X-%d: %s\r\n" % (number, b"x" * 8000) for number in range(120))]


KINDS = {each.__name__: each for each in (packed, slow, huge, endless, long_headers)}


async def send(port, parts):
    """Sends the parts, and waits for the server to answer or to hang up."""
    with suppress(OSError):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            for part in parts:
                writer.write(part)
                await writer.drain()
            await reader.read(1)
        finally:
            writer.transport.abort()


def peak_memory(pid):
    """The most that the process has had resident, in bytes."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
