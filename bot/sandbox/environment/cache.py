"""Gives a job the environment for its commit, building it if it is not cached."""

import asyncio
import fcntl
import hashlib
import json
import logging
import os
import platform
import re
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from uv import find_uv_bin

from bot.policy import Policy
from bot.sandbox.bubblewrap import CHECKOUT, ENVIRONMENT, SandboxTask, as_root
from bot.sandbox.check import ProjectPython
from bot.sandbox.checkout import Checkout, TreeFile, list_files
from bot.sandbox.disk_cache import DiskCache
from bot.sandbox.entry import NOBODY
from bot.sandbox.environment import build
from bot.sandbox.environment.build import PYTHON, BuildSpec
from bot.sandbox.environment.dependencies import dependency_files
from bot.sandbox.network import BUNDLE
from bot.sandbox.run import run_sandboxed
from bot.sandbox.settings import Deadline, Limit, ReviewStopped, SandboxSettings, over_limit

# Raise it when a change to the build makes the environments in operators' caches wrong.
_LAYOUT = 3
_NAME = "the build of its environment"
_SHOWN_LINES = 12
_AUTHORITIES = Path("/", BUNDLE)
_USER_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)")

log = logging.getLogger(__name__)


class EnvironmentNotBuilt(ReviewStopped):
    """The project's environment could not be built. The rules can still run."""


async def is_built(checkout: Checkout, policy: Policy, settings: SandboxSettings) -> bool:
    name, _ = await _choose(checkout, policy, settings)
    return (_cache(settings).folder / name).exists()


@asynccontextmanager
async def built_python(
    checkout: Checkout, policy: Policy, settings: SandboxSettings
) -> AsyncIterator[ProjectPython]:
    """Yields the environment's interpreter, and keeps it from being evicted during the block."""
    name, spec = await _choose(checkout, policy, settings)
    cache = _cache(settings)
    async with cache.hold(name, share=True) as entry:
        if not entry.folder.exists():
            log.info("building an environment from %s", spec.commit[:7])
            await _build(spec, checkout, await entry.new_draft(), settings)
            await entry.publish()
            log.info("the environment is built")
        # Downgrade to a shared lock, which Linux does atomically.
        fcntl.flock(entry.lock, fcntl.LOCK_SH)
        await cache.trim()
        yield ProjectPython(PYTHON, mounts={ENVIRONMENT: entry.folder})


def _cache(settings: SandboxSettings) -> DiskCache:
    return DiskCache(settings.cache / "environments", settings.limits[Limit.CACHED_ENVIRONMENTS])


async def _choose(checkout: Checkout, policy: Policy, settings: SandboxSettings) -> tuple[str, BuildSpec]:
    """The cache key and the commit to build. A build runs that commit's code, so only a base's is shared."""
    source = checkout.source
    old = await list_files(checkout.git, checkout.fork_point) if checkout.fork_point else ()
    files, at_fork = await asyncio.to_thread(_dependencies, checkout.root, policy.setup, checkout.files, old)
    if checkout.fork_point and files == at_fork:
        commit, owner = checkout.fork_point, ("base", source.base_branch)
    else:
        commit, owner = source.head, ("change", source.ref)
    host = (_LAYOUT, os.path.realpath(sys.executable), sys.version, platform.machine(), platform.libc_ver())
    given = (policy.setup, policy.gpu_packages, checkout.submodules, dict(settings.index_variables))
    facts = json.dumps([source.repository_id, owner, files, given, host], sort_keys=True)
    name = hashlib.sha256(facts.encode()).hexdigest()
    outermost = tuple(each.path for each in checkout.files if each.path in checkout.submodules)
    return name, BuildSpec(
        commit=commit, setup=policy.setup, gpu_packages=policy.gpu_packages, submodules=outermost
    )


def _dependencies(root: Path, setup: str | None, *commits: Sequence[TreeFile]) -> list[list[tuple[str, str]]]:
    """The paths and blob ids of each commit's dependency files and submodules.

    Only the head's files are read: if another commit's include others, those that include them differ too.
    """
    paths = dependency_files(root, {each.path for files in commits for each in files}, setup)
    return [[(e.path, e.blob) for e in files if e.is_submodule or e.path in paths] for files in commits]


async def _build(spec: BuildSpec, checkout: Checkout, folder: Path, settings: SandboxSettings) -> None:
    if as_root():
        os.chown(folder, NOBODY, NOBODY)
    seconds = settings.limits[Limit.BUILD_TIME]
    uv = Path(find_uv_bin())
    task = SandboxTask(
        name=_NAME,
        function=f"{build.__name__}:main",
        arguments=[str(uv), spec.model_dump_json()],
        deadline=Deadline(seconds, over_limit(Limit.BUILD_TIME, seconds)),
        variables={"LANG": "C.UTF-8", **settings.network.variables(_AUTHORITIES), **settings.index_variables},
        visible=[uv],
        # A build of the base branch must not see the pull request's files. Its submodules are the same.
        mounts={
            CHECKOUT / ".git": checkout.git.store,
            _AUTHORITIES: checkout.root.with_name(BUNDLE),
            **{CHECKOUT / path: checkout.root / path for path in spec.submodules},
        },
        build_folder=folder,
    )
    try:
        done = await run_sandboxed(task, settings)
    except ReviewStopped as error:
        raise EnvironmentNotBuilt(str(error)) from None
    if done.status:
        said = "\n".join(_redacted(done.stderr, settings).splitlines()[-_SHOWN_LINES:])
        raise EnvironmentNotBuilt(f"{_NAME} from {spec.commit[:7]} failed: {said or f'status {done.status}'}")


def _redacted(text: str, settings: SandboxSettings) -> str:
    for name, value in settings.index_variables.items():
        if value and name.endswith("_PASSWORD"):
            text = text.replace(value, "***")
    return _USER_IN_URL.sub("***", text)
