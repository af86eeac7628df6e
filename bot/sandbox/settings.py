"""The operator's settings for the sandbox and its caches, from environment variables."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bot.model import UsageError
from bot.sandbox.limits import COUNTED, DEFAULTS, Limit

PATHS = "RANKSWEEP_SANDBOX_PATHS"
CACHE = "RANKSWEEP_CACHE_DIR"
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")

_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) *([kmgt])(?:i?b)?", re.IGNORECASE)
_NETWORK = re.compile(r"(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|GIT_SSL_CAINFO", re.IGNORECASE)
# Where packages come from. uv's other variables name the host's folders, or hold a token to publish with.
_INDEX = re.compile(
    r"UV_(INDEX\w*|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|NO_INDEX|OFFLINE|INSECURE_HOST|SYSTEM_CERTS"
    r"|NATIVE_TLS|HTTP_\w+|CONCURRENT_\w+|EXCLUDE_NEWER|CONSTRAINT|NO_BUILD|TORCH_BACKEND"
    r"|PYTHON|PYTHON_DOWNLOADS|PYTHON_INSTALL_MIRROR)"
)


@dataclass(frozen=True)
class SandboxSettings:
    cache: Path
    limits: Mapping[Limit, int]
    search_variables: Mapping[str, str]
    # More of the host to show, read-only.
    visible: tuple[Path, ...]
    # What must never be in view.
    secrets: tuple[Path, ...]
    network_variables: Mapping[str, str] = field(repr=False)
    index_variables: Mapping[str, str] = field(repr=False)

    @property
    def path(self) -> str:
        return self.search_variables.get("PATH", os.defpath)


def sandbox_settings(env: Mapping[str, str], secrets: Iterable[Path] = ()) -> SandboxSettings:
    """`secrets` are the files of the key and the database. The home and the cache are hidden anyway."""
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
        network_variables={name: value for name, value in env.items() if _NETWORK.fullmatch(name)},
        index_variables={name: value for name, value in env.items() if _INDEX.fullmatch(name)},
    )


def search_paths(env: Mapping[str, str]) -> dict[str, str]:
    """PATH and LD_LIBRARY_PATH without relative entries, which could find a pull request's own programs."""
    absolute = {name: filter(os.path.isabs, env.get(name, "").split(os.pathsep)) for name in SEARCH_PATHS}
    return {name: value for name, entries in absolute.items() if (value := os.pathsep.join(entries))}


def _amount(limit: Limit, text: str) -> int:
    if not text:
        return DEFAULTS[limit]
    if limit in COUNTED:
        if not re.fullmatch(r"[1-9]\d{0,8}", text):
            raise UsageError(f"{limit} must be a whole number above 0")
        return int(text)
    match = _SIZE.fullmatch(text)
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2].lower())) if match else 0
    if not 0 < size < 2**60:
        raise UsageError(f"{limit} must be a size with its unit, like 512M or 8G")
    return size
