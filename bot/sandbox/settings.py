"""The sandbox's settings and resource limits, from environment variables."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from bot.model import UsageError
from bot.sandbox.network import Network, read_network

MIB, GIB = 2**20, 2**30
PATHS = "RANKSWEEP_SANDBOX_PATHS"
CACHE = "RANKSWEEP_CACHE_DIR"
PRIVATE_SUBMODULES = "RANKSWEEP_PRIVATE_SUBMODULES"
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")

_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) *([kmgt])(?:i?b)?", re.IGNORECASE)
# uv's index settings. Its other variables name the host's folders, or hold a token to publish with.
_INDEX = re.compile(
    r"UV_(INDEX\w*|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|NO_INDEX|OFFLINE|INSECURE_HOST|SYSTEM_CERTS"
    r"|NATIVE_TLS|HTTP_\w+|CONCURRENT_\w+|EXCLUDE_NEWER|CONSTRAINT|NO_BUILD|TORCH_BACKEND"
    r"|PYTHON|PYTHON_DOWNLOADS|PYTHON_INSTALL_MIRROR)"
)


class ReviewStopped(Exception):
    """A pull request cannot be reviewed, and trying again would not help. The message is for its check."""


class Limit(StrEnum):
    """Each limit's value is the variable that sets it."""

    MEMORY = "RANKSWEEP_SANDBOX_MEMORY"
    PROCESSES = "RANKSWEEP_SANDBOX_PROCESSES"
    DISK = "RANKSWEEP_SANDBOX_DISK"
    OUTPUT = "RANKSWEEP_SANDBOX_OUTPUT"
    ENVIRONMENT = "RANKSWEEP_ENVIRONMENT_DISK"
    BUILD_TIME = "RANKSWEEP_ENVIRONMENT_SECONDS"
    CHECKOUT = "RANKSWEEP_CHECKOUT_DISK"
    LFS = "RANKSWEEP_LFS_DISK"
    CACHED_ENVIRONMENTS = "RANKSWEEP_CACHE_ENVIRONMENTS"
    CACHED_MIRRORS = "RANKSWEEP_CACHE_MIRRORS"
    CACHED_OUTCOMES = "RANKSWEEP_CACHE_OUTCOMES"


_DEFAULTS = {
    Limit.MEMORY: 8 * GIB,
    Limit.PROCESSES: 4096,
    Limit.DISK: 2 * GIB,
    Limit.OUTPUT: 32 * MIB,
    Limit.ENVIRONMENT: 10 * GIB,
    Limit.BUILD_TIME: 1800,
    Limit.CHECKOUT: 2 * GIB,
    Limit.LFS: 256 * MIB,
    Limit.CACHED_ENVIRONMENTS: 20 * GIB,
    Limit.CACHED_MIRRORS: 10 * GIB,
    Limit.CACHED_OUTCOMES: 2 * GIB,
}
_COUNTED = (Limit.PROCESSES, Limit.BUILD_TIME)

_OVER_LIMIT = {
    Limit.MEMORY: "used more than {} of memory",
    Limit.PROCESSES: "ran more than {} processes and threads at once",
    Limit.DISK: "wrote more than {} of files and captured output",
    Limit.OUTPUT: "printed more than {}",
    Limit.ENVIRONMENT: "took more than {} of disk",
    Limit.BUILD_TIME: "took more than {} s",
    Limit.CHECKOUT: "holds more than {} of files",
    Limit.LFS: "holds more than {} of LFS files",
}


@dataclass(frozen=True)
class Deadline:
    seconds: float
    # Completes the sentence "The review was stopped: it ...".
    over_limit: str


def over_limit(limit: Limit, allowed: int) -> str:
    amount = str(allowed) if limit in _COUNTED else _size(allowed)
    return f"{_OVER_LIMIT[limit].format(amount)}, the limit that {limit} sets on the service"


def _size(size: int) -> str:
    return f"{size / GIB:g} GiB" if size >= GIB else f"{size / MIB:g} MiB"


@dataclass(frozen=True)
class SandboxSettings:
    cache: Path
    limits: Mapping[Limit, int]
    search_variables: Mapping[str, str]
    # More host paths to mount, read-only.
    visible: tuple[Path, ...]
    # Paths that must never be mounted.
    secrets: tuple[Path, ...]
    network: Network
    index_variables: Mapping[str, str] = field(repr=False)
    # OWNER/NAME, in lower case.
    private_submodules: frozenset[str]

    def is_private_submodule(self, repository: str) -> bool:
        return repository.lower() in self.private_submodules

    @property
    def path(self) -> str:
        return self.search_variables.get("PATH", os.defpath)


def sandbox_settings(env: Mapping[str, str], secrets: Iterable[Path] = ()) -> SandboxSettings:
    """Reads the settings. `secrets` are paths to hide, besides the home folder and the cache."""
    # A container may run as a user that has no home.
    home = Path(env.get("HOME") or os.path.expanduser("~").replace("~", "/nonexistent"))
    default = Path(env.get("XDG_CACHE_HOME") or home / ".cache", "ranksweep")
    cache = Path(env.get(CACHE) or default).expanduser().resolve()
    visible = tuple(Path(entry).expanduser() for entry in env.get(PATHS, "").split(os.pathsep) if entry)
    for path in visible:
        if not (path.is_absolute() and path.exists()):
            raise UsageError(f"{PATHS}: {path} is not the full path of a file or folder")
    return SandboxSettings(
        cache=cache,
        limits={limit: _amount(limit, env.get(limit, "").strip()) for limit in Limit},
        search_variables=search_paths(env),
        visible=visible,
        secrets=tuple(path.resolve() for path in (*secrets, home, cache)),
        network=read_network(env),
        index_variables={name: value for name, value in env.items() if _INDEX.fullmatch(name)},
        private_submodules=_repositories(env.get(PRIVATE_SUBMODULES, "")),
    )


def _repositories(typed: str) -> frozenset[str]:
    names = typed.lower().replace(",", " ").split()
    if not all(re.fullmatch(r"[\w.-]+/[\w.-]+", name) for name in names):
        raise UsageError(f"{PRIVATE_SUBMODULES} must list repositories as OWNER/NAME, separated by commas")
    return frozenset(names)


def search_paths(env: Mapping[str, str]) -> dict[str, str]:
    """PATH and LD_LIBRARY_PATH without relative entries, which could find a pull request's own programs."""
    absolute = {name: filter(os.path.isabs, env.get(name, "").split(os.pathsep)) for name in SEARCH_PATHS}
    return {name: value for name, entries in absolute.items() if (value := os.pathsep.join(entries))}


def _amount(limit: Limit, text: str) -> int:
    if not text:
        return _DEFAULTS[limit]
    if limit in _COUNTED:
        if not re.fullmatch(r"[1-9]\d{0,8}", text):
            raise UsageError(f"{limit} must be a whole number above 0")
        return int(text)
    match = _SIZE.fullmatch(text)
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2].lower())) if match else 0
    if not 0 < size < 2**60:
        raise UsageError(f"{limit} must be a size with its unit, like 512M or 8G")
    return size
