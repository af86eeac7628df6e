"""One task for the sandbox, as a bubblewrap command."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bot.sandbox import entry
from bot.sandbox.limits import Deadline, Limit

CHECKOUT = Path("/checkout")
ENVIRONMENT = Path("/environment")
_OWN_ETC = Path(__file__).with_name("etc")
_RESOLVER = ("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf")
# The kernel's limits lie this far past the stated ones. They hold between two measurements, and a
# runaway is caught by the measurement, which can say what happened.
_HEADROOM = 2


@dataclass(frozen=True)
class SandboxTask:
    # What messages call it.
    name: str
    # `module:function` in ranksweep's interpreter. It takes the arguments and returns an exit status.
    function: str
    arguments: Sequence[str]
    deadline: Deadline
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Host paths to show where they are.
    visible: Sequence[Path] = ()
    # Read-only, from the place inside to the host's path.
    mounts: Mapping[Path, Path] = field(default_factory=dict)
    folder: Path = Path("/")
    # A host folder to build an environment in. Only with one is there a network, or a way to write to disk.
    build_folder: Path | None = None


def as_root() -> bool:
    return os.getuid() == 0


def isolation(task: SandboxTask, info: int, release: int) -> list[str]:
    words = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
    words += ["--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    # gloo listens on the address of the host's name.
    words += ["--hostname", "localhost", *([] if task.build_folder else ["--unshare-net"])]
    if not as_root():
        return [*words, "--disable-userns", "--uid", str(entry.NOBODY), "--gid", str(entry.NOBODY)]
    # bubblewrap maps only its caller, and root under another name still owns root's files. So it waits
    # for us to map `nobody` too, and the first process keeps just enough to become that user.
    words += ["--info-fd", str(info), "--userns-block-fd", str(release)]
    return [*words, "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SYS_RESOURCE"]


def map_nobody(pid: int) -> None:
    for name, caller in (("uid_map", os.getuid()), ("gid_map", os.getgid())):
        Path(f"/proc/{pid}/{name}").write_text(f"{caller} {caller} 1\n{entry.NOBODY} {entry.NOBODY} 1\n")


def file_system(task: SandboxTask, view: Sequence[str], limits: Mapping[Limit, int]) -> list[str]:
    words = ["--proc", "/proc", "--dev", "/dev"]
    for folder in entry.SCRATCH:
        words += ["--perms", "1777", "--size", str(_HEADROOM * limits[Limit.DISK]), "--tmpfs", folder]
    mounts = {Path("/etc", file.name): file for file in _OWN_ETC.iterdir()} | dict(task.mounts)
    if task.build_folder:
        mounts |= {path: path for path in map(Path, _RESOLVER) if path.exists()}
        words += ["--bind", str(task.build_folder), str(ENVIRONMENT)]
    words += view
    for inside, source in mounts.items():
        words += ["--dir", str(inside.parent), "--ro-bind", str(source), str(inside)]
    return [*words, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(task.folder)]


def program(task: SandboxTask, service_socket: int, limits: Mapping[Limit, int]) -> list[str]:
    file_size = limits[Limit.ENVIRONMENT if task.build_folder else Limit.DISK]
    rlimits = [str(_HEADROOM * amount) for amount in (limits[Limit.PROCESSES], file_size)]
    # -I keeps the checkout, which may have a package called `bot`, off the import path.
    python = [sys.executable, "-I", "-m", entry.__name__]
    return ["--", *python, str(service_socket), *rlimits, task.function, *task.arguments]
