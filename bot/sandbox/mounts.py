"""Which of the host's files the sandbox sees."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import bot
from bot.model import UsageError
from bot.sandbox.process import run

_PACKAGE = Path(bot.__file__).parent
# Never a whole prefix: /usr/src/app, or a virtual environment made in `.`, is where a key gets put.
_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "ssl", "pyvenv.cfg")
_SYSTEM = (
    *(Path(prefix, part) for prefix in ("/", "/usr", "/usr/local") for part in _PARTS),
    *map(Path, ("/usr/share", "/sys/devices/system/cpu", "/sys/devices/system/node")),
    *(Path("/etc", name) for name in ("alternatives", "ld.so.cache", "localtime", "os-release", "fonts")),
    *(Path("/etc", name) for name in ("ssl/certs", "pki/tls/certs", "pki/ca-trust", "ca-certificates")),
)
_ASK = "import json, sys; print(json.dumps([[sys.prefix, sys.base_prefix], [sys.executable, *sys.path]]))"
_MAX_LINKS = 40


def system_paths(search_path: str) -> list[Path]:
    git = shutil.which("git", path=search_path)
    return [*_SYSTEM, _PACKAGE, *([Path(git), *_parts(Path(git).resolve().parent.parent)] if git else [])]


async def interpreter_paths(python: str | Path) -> list[Path]:
    """This runs the interpreter on the host, so it is only for ranksweep's own and the operator's."""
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
    # Left to itself, bubblewrap makes these for their owner alone.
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
