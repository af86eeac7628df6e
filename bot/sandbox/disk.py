"""Weighs and removes trees that untrusted code wrote.

coreutils follow no link in them, cope with any depth, and stop when the task is cancelled.
"""

import os
import sys
from pathlib import Path

from bot.sandbox.process import OutputTooLarge, run

PLAIN = {"PATH": os.defpath, "LC_ALL": "C"}


async def size(folder: Path) -> int:
    """In bytes. A tree that hides some of itself counts as larger than any limit."""
    try:
        done = await run(["du", "-sk", folder], PLAIN)
    except OutputTooLarge:
        return sys.maxsize
    if "Permission denied" in done.stderr:
        return sys.maxsize
    return 1024 * int(done.stdout.split()[0]) if done.stdout else 0


async def remove(folder: Path) -> None:
    """`folder` itself must be ours, and nothing may still be writing in it."""
    if folder.exists() and (await run(["rm", "-rf", folder], PLAIN, limit=sys.maxsize)).status:
        # Only folders: a file may be a hard link into a mirror.
        locked = ["find", str(folder), "-type", "d", "!", "-perm", "-u=rwx"]
        await run([*locked, "-exec", "chmod", "u+rwx", "{}", ";"], PLAIN, limit=sys.maxsize)
        await run(["rm", "-rf", folder], PLAIN, limit=sys.maxsize)
