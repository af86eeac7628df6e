"""Writes a short config for a project. What the defaults already handle becomes a comment."""

import json
import textwrap
from collections.abc import Iterator, Sequence

from bot.onboarding.init.pools import PoolCandidate
from bot.onboarding.init.project import DependencyLocation, ProjectFacts
from bot.policy import GPU_PACKAGES
from bot.policy.gpu import Gpu, GpuPlatform

_WIDTH = 100
_MAX_LISTED = 8
_EXAMPLE = PoolCandidate(("self-hosted", "gpu"), GpuPlatform.CUDA, None)


def config_text(found: ProjectFacts, enterprise_server: bool) -> str:
    sections = (
        _counts(found),
        _tests(found),
        _scripts(found),
        _environment(found),
        _packages(found),
        _own_runners() if enterprise_server else (),
        _gpu(found),
    )
    return "\n\n".join(filter(None, ("\n".join(section) for section in sections))) + "\n"


def _counts(found: ProjectFacts) -> Iterator[str]:
    uses = " and ".join(found.frameworks) or "neither JAX nor PyTorch, so there may be little to review"
    yield from _comment("ranksweep reads this file from the base branch. Every key is optional.")
    yield ""
    yield from _comment(f"The device counts to compare. This project imports {uses}.")
    yield "counts: [1, 2, 4, 8]"


def _tests(found: ProjectFacts) -> Iterator[str]:
    if not found.test_folders:
        yield from _comment("pytest would find no tests here, so only the static rules will read a change.")
        return
    # A folder's name may hold a line break, which would end the comment.
    folders = [json.dumps(folder)[1:-1] for folder in found.test_folders]
    places = ", ".join(folders[:_MAX_LISTED]) + (" and more" if folders[_MAX_LISTED:] else "")
    yield from _comment(f"The tests are in {places}. A change runs those that it reaches. To leave some out:")
    yield f'# exclude: ["{folders[0].removeprefix("./")}slow/"]'


def _scripts(found: ProjectFacts) -> Iterator[str]:
    if found.launch_lines:
        yield from _comment(
            "Launch lines found in this project. To have a change sweep one, give it a tiny model and toy "
            "data, write out its shell variables, try it with `ranksweep run -- LINE`, and uncomment it."
        )
        yield "# scripts:"
        yield from (f"#   - run: {json.dumps(line)}" for line in found.launch_lines[:_MAX_LISTED])


def _environment(found: ProjectFacts) -> Iterator[str]:
    declared = found.dependencies
    if declared is None:
        yield from _comment("No list of dependencies was found. To have them installed, give a command:")
        yield "# setup: uv pip install -r path/to/requirements.txt pytest"
        return
    if declared.location is DependencyLocation.ROOT:
        yield from _comment(
            f"The service installs the dependencies, from {declared.source}, by itself, and so does a runner "
            "that lacks them. To have both run a command instead:"
        )
    elif declared.location is DependencyLocation.ONE_FOLDER:
        yield from _comment("Installs the dependencies, which are not declared at the repository's root.")
    else:
        yield from _comment("Several folders declare dependencies, and the root none. Say which to install:")
    line = f"setup: {json.dumps(declared.command, ensure_ascii=False)}"
    yield line if declared.location is DependencyLocation.ONE_FOLDER else f"# {line}"


def _packages(found: ProjectFacts) -> Iterator[str]:
    if found.gpu_packages:
        names = ", ".join(found.gpu_packages[:_MAX_LISTED]) + (
            " and more" if found.gpu_packages[_MAX_LISTED:] else ""
        )
        yield from _comment(f"GPU-only imports get a stand-in on CPU. This project has: {names}.")
    if more := [name for name in found.gpu_packages if name not in GPU_PACKAGES]:
        yield from _comment("A list replaces the default one, so that is repeated at the end.")
        line = f"gpu_packages: [{', '.join([*more, *GPU_PACKAGES])}]"
        yield from textwrap.wrap(line, _WIDTH, subsequent_indent="  ", break_long_words=False)


def _own_runners() -> Iterator[str]:
    yield from _comment("For `executor: actions`. Enterprise Server has none of GitHub's own runners.")
    yield "runs_on: [self-hosted, linux]"


def _gpu(found: ProjectFacts) -> Iterator[str]:
    pools = found.pools[:_MAX_LISTED] or (_EXAMPLE,)
    advice = " Fill in and uncomment a pool to use it." if any(pool.gpus is None for pool in pools) else ""
    yield from _comment(f"The label runs the review on your own GPU runners.{advice}")
    yield "gpu:"
    yield f"  label: {Gpu().label}"
    yield "  pools:"
    for name, pool in zip(_names(pools), pools, strict=True):
        lines = [
            f"- name: {name}",
            f"  runs_on: {json.dumps(pool.labels)}",
            f"  gpus: {pool.gpus or 8}  # on each runner" + (", going by its labels" if pool.gpus else ""),
            *([] if pool.platform is GpuPlatform.CUDA else [f"  platform: {pool.platform}"]),
        ]
        yield from (("    " if pool.gpus else "#    ") + line for line in lines)


def _names(pools: Sequence[PoolCandidate]) -> list[str]:
    names = [pool.name for pool in pools]
    return names if len(set(names)) == len(names) else [f"{name}-{n}" for n, name in enumerate(names, 1)]


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)
