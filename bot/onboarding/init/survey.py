"""What a checkout shows of a project. None of its code is run."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.folders import parent
from bot.analysis.imports import imports
from bot.analysis.projects import Projects
from bot.onboarding.init.dependencies import Dependencies, find_dependencies
from bot.onboarding.init.pools import Labels, PoolCandidate, candidates, labels_in
from bot.policy import GPU_PACKAGES, WORKFLOWS
from bot.selection.collection import Collection

_FRAMEWORKS = {"jax": "JAX", "torch": "PyTorch"}
# How compiled kernels, and NVIDIA's own libraries, are usually named.
_GPU_ONLY = re.compile(r"\w+_(cuda|rocm|hip)|pycuda|cudf|cuml|cudnn|cutlass|nccl|tensorrt(_llm)?", re.ASCII)


@dataclass(frozen=True)
class ProjectFacts:
    frameworks: tuple[str, ...]
    # Those with the most tests first.
    test_folders: tuple[str, ...]
    gpu_packages: tuple[str, ...]
    dependencies: Dependencies | None
    pools: tuple[PoolCandidate, ...]


def inspect_project(codebase: Codebase, runners: Iterable[Labels] = ()) -> ProjectFacts:
    sources = [path for path in codebase.paths if path.endswith(".py")]
    imported = {each.name for text in _read(codebase, sources) for each in imports(text) if not each.level}
    own = {part.removesuffix(".py") for path in sources for part in path.split("/")}
    workflows = sorted(p for p in codebase.paths if parent(p) == WORKFLOWS and p.endswith((".yml", ".yaml")))
    in_workflows = [labels for text in _read(codebase, workflows) for labels in labels_in(text)]
    compiled = set(filter(_GPU_ONLY.fullmatch, imported - own))
    return ProjectFacts(
        frameworks=tuple(name for module, name in _FRAMEWORKS.items() if module in imported),
        test_folders=_test_folders(codebase),
        gpu_packages=tuple(sorted(compiled | imported.intersection(GPU_PACKAGES))),
        dependencies=find_dependencies(codebase),
        # The workflows name a pool as the team does; a runner's own labels may single out one machine.
        pools=tuple(candidates(in_workflows) or candidates(runners)),
    )


def _read(codebase: Codebase, paths: Iterable[str]) -> Iterator[bytes]:
    for path in paths:
        with suppress(Unreadable):
            yield codebase.read(path)


def _test_folders(codebase: Codebase) -> tuple[str, ...]:
    collection = Collection(Projects(codebase))
    tests = sorted(path for path in collection.test_files if not collection.why_ignored(path))
    return tuple(folder for folder, _ in Counter(map(_test_folder, tests)).most_common())


def _test_folder(path: str) -> str:
    """The outermost folder named for tests, or else the top one."""
    match = re.match(r"(.*?/)??test(s|ing)?/", path) or re.match(r".*?/", path)
    return match[0] if match else "./"
