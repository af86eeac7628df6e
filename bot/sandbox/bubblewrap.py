"""Builds the bubblewrap command line for one task, including which of the host's files it sees."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import bot
from bot.model import UsageError
from bot.sandbox import entry
from bot.sandbox.process import run
from bot.sandbox.settings import Deadline, Limit

CHECKOUT = Path("/checkout")
ENVIRONMENT = Path("/environment")
_OWN_ETC = Path(__file__).with_name("etc")
_RESOLVER = ("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf")
# The kernel's hard limits are this multiple of the configured ones. They only cover the time between two
# measurements, as the monitor can say which limit was passed and the kernel cannot.
_HEADROOM = 2
_PACKAGE = Path(bot.__file__).parent
# Mount only these parts of a prefix: people keep keys in /usr/src/app, or beside a virtual environment.
_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "ssl", "pyvenv.cfg")
_SYSTEM = (
    *(Path(prefix, part) for prefix in ("/", "/usr", "/usr/local") for part in _PARTS),
    *map(Path, ("/usr/share", "/sys/devices/system/cpu", "/sys/devices/system/node")),
    *(Path("/etc", name) for name in ("alternatives", "ld.so.cache", "localtime", "os-release", "fonts")),
    *(Path("/etc", name) for name in ("ssl/certs", "pki/tls/certs", "pki/ca-trust", "ca-certificates")),
)
_ASK = "import json, sys; print(json.dumps([[sys.prefix, sys.base_prefix], [sys.executable, *sys.path]]))"
_MAX_LINKS = 40


@dataclass(frozen=True)
class SandboxTask:
    # The task's name in error messages.
    name: str
    # `module:function` in ranksweep's interpreter. It takes the arguments and returns an exit status.
    function: str
    arguments: Sequence[str]
    deadline: Deadline
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Host paths to mount read-only, at the same place.
    visible: Sequence[Path] = ()
    # More read-only mounts, from the path inside to the path on the host.
    mounts: Mapping[Path, Path] = field(default_factory=dict)
    folder: Path = Path("/")
    # A host folder to build an environment in. Only such a task has the network, and can write to disk.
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
    # bubblewrap maps only its caller's id, and root under another id would still own root's files. So it
    # waits while we map `nobody` too, and the first process keeps just the capabilities to become that user.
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


def system_paths(search_path: str) -> list[Path]:
    git = shutil.which("git", path=search_path)
    return [*_SYSTEM, _PACKAGE, *([Path(git), *_parts(Path(git).resolve().parent.parent)] if git else [])]


async def interpreter_paths(python: str | Path) -> list[Path]:
    """Asks an interpreter which paths it needs. That runs it on the host, so it must be a trusted one."""
    library_path = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    done = await run([python, "-I", "-c", _ASK], library_path)
    try:
        prefixes, entries = json.loads(done.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        raise UsageError(f"{python} does not run as a Python interpreter: {done.stderr}") from None
    paths = [Path(python), *(part for prefix in prefixes for part in _parts(Path(prefix)))]
    # Installed from a clone, ranksweep has the whole clone on its path. Only the package is needed.
    return paths + [
        path
        for path in map(Path, entries)
        if path.name.endswith("-packages") or path.resolve() != _PACKAGE.parent.resolve()
    ]


def _parts(prefix: Path) -> list[Path]:
    return [prefix / part for part in _PARTS]


def bind_arguments(paths: Iterable[Path], secrets: Sequence[Path]) -> list[str]:
    """bubblewrap's arguments that make each path lead, read-only, where it leads on the host."""
    present = [path for path in paths if os.path.exists(path)]
    real = {path.resolve() for path in present}
    binds = sorted(path for path in real if real.isdisjoint(path.parents))
    for secret in secrets:
        if holder := next((bind for bind in binds if secret.is_relative_to(bind)), None):
            raise UsageError(
                f"pull requests could read {secret}, because the sandbox needs {holder}; "
                "keep the key, the database, the cache and the home folder outside it"
            )
    links = sorted({link for path in present for link in _links(path) if real.isdisjoint(link.parents)})
    # In the writable /tmp, a test could rename the folders above a bind and put its own code there.
    covers = {Path(*path.parts[:3]) for path in (*binds, *links) if Path("/tmp") in path.parents[1:]}
    # Create the parent folders ourselves, as bubblewrap would make them readable by their owner only.
    above = sorted({folder for path in (*binds, *links) for folder in path.parents[:-1]})
    return [
        *(word for cover in covers for word in ("--tmpfs", str(cover))),
        *(word for folder in above for word in ("--dir", str(folder))),
        *(word for bind in binds for word in ("--ro-bind", str(bind), str(bind))),
        *(word for link in links for word in ("--symlink", os.readlink(link), str(link))),
        *(word for cover in covers for word in ("--remount-ro", str(cover))),
    ]


def _links(path: Path, depth: int = 0) -> Iterator[Path]:
    """Every link that is followed on the way to `path`."""
    for step in (path, *path.parents):
        if step.is_symlink() and depth < _MAX_LINKS:
            link = step.parent.resolve() / step.name
            yield link
            yield from _links(link.parent / os.readlink(link), depth + 1)
