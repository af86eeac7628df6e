"""Reads from a checkout what its config should say. None of the project's code is run."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from bot.analysis.codebase import Codebase
from bot.analysis.folders import parent
from bot.analysis.imports import imports
from bot.analysis.projects import Projects
from bot.analysis.requirements import is_dependency_file
from bot.onboarding.init.launch_lines import launch_lines
from bot.onboarding.init.pools import Labels, PoolCandidate, candidates, labels_in
from bot.policy import GPU_PACKAGES
from bot.policy.gpu import WORKFLOWS
from bot.sandbox.environment.dependencies import Declared, find_declared
from bot.selection.collection import Collection

_ANY_REQUIREMENTS = re.compile(r"(.*/)?([\w-]*requirements[\w.-]*|requirements/[\w.-]+)\.txt")
_IGNORED = re.compile(r"^\.|(^|[/_.-])(docs?|examples?|benchmarks?|third.party|vendor|lint)([/_.-]|$)")
_FRAMEWORKS = {"jax": "JAX", "torch": "PyTorch"}
# How compiled kernels, and NVIDIA's own libraries, are usually named.
_GPU_ONLY = re.compile(r"\w+_(cuda|rocm|hip)|pycuda|cudf|cuml|cudnn|cutlass|nccl|tensorrt(_llm)?", re.ASCII)


class DependencyLocation(Enum):
    # Where the service looks without being told.
    ROOT = auto()
    ONE_FOLDER = auto()
    MANY_FOLDERS = auto()


@dataclass(frozen=True)
class InstallAdvice:
    source: str
    command: str
    location: DependencyLocation


def find_dependencies(codebase: Codebase) -> InstallAdvice | None:
    """Looks where the service would and, if nothing is there, in every folder below the root."""
    read = codebase.read_or_empty
    if at_root := _install(find_declared(codebase.paths, read), ""):
        return InstallAdvice(*at_root, DependencyLocation.ROOT)
    folders = defaultdict(list)
    for path in filter(is_dependency_file, codebase.paths):
        # Inside a package, setup.py is a module like any other.
        is_module = path.endswith("/setup.py") and path.replace("setup.py", "__init__.py") in codebase.paths
        if "/" in path and path.isprintable() and not is_module and not _IGNORED.search(path):
            folders[path[: path.rindex("/") + 1]].append(path)
    found = {
        folder: install
        for folder in sorted(folders, key=lambda folder: (folder.count("/"), folder))
        if (install := _install(find_declared(folders[folder], read, folder, _ANY_REQUIREMENTS), folder))
    }
    if not (first := next(iter(found), None)):
        return None
    one = all(folder.startswith(first) for folder in found)
    location = DependencyLocation.ONE_FOLDER if one else DependencyLocation.MANY_FOLDERS
    return InstallAdvice(*found[first], location)


def _install(declared: Declared, folder: str) -> tuple[str, str] | None:
    """The file to install from, and the command that does it."""
    if declared.lock == "uv.lock":
        extras = "".join(f" --extra {name}" for name in declared.extras)
        groups = "".join(f" --group {name}" for name in declared.groups)
        return declared.lock, f"uv sync --frozen --active{extras}{groups}"
    if declared.package:
        extras = f"[{','.join(declared.extras)}]" if declared.extras else ""
        target = f"./{folder}".removesuffix("/") + extras
        return declared.package, f"uv pip install -e {shlex.quote(target)} pytest"
    # The shortest name is `requirements.txt` itself, if it is there.
    file = min(declared.requirements, key=len, default=None if folder else declared.lock)
    return (file, f"uv pip install -r {shlex.quote(file)} pytest") if file else None


@dataclass(frozen=True)
class ProjectFacts:
    frameworks: tuple[str, ...]
    # Those with the most tests first.
    test_folders: tuple[str, ...]
    gpu_packages: tuple[str, ...]
    dependencies: InstallAdvice | None
    pools: tuple[PoolCandidate, ...]
    launch_lines: tuple[str, ...]


def inspect_project(codebase: Codebase, runners: Iterable[Labels] = ()) -> ProjectFacts:
    sources = [path for path in codebase.paths if path.endswith(".py")]
    read = codebase.read_or_empty
    imported = {each.name for path in sources for each in imports(read(path)) if not each.level}
    own = {part.removesuffix(".py") for path in sources for part in path.split("/")}
    workflows = sorted(p for p in codebase.paths if parent(p) == WORKFLOWS and p.endswith((".yml", ".yaml")))
    in_workflows = [labels for path in workflows for labels in labels_in(read(path))]
    compiled = set(filter(_GPU_ONLY.fullmatch, imported - own))
    return ProjectFacts(
        frameworks=tuple(name for module, name in _FRAMEWORKS.items() if module in imported),
        test_folders=_test_folders(codebase),
        gpu_packages=tuple(sorted(compiled | imported.intersection(GPU_PACKAGES))),
        dependencies=find_dependencies(codebase),
        # Prefer the labels in workflows, as a runner's own labels may single out one machine.
        pools=tuple(candidates(in_workflows) or candidates(runners)),
        launch_lines=tuple(launch_lines(codebase)),
    )


def _test_folders(codebase: Codebase) -> tuple[str, ...]:
    collection = Collection(Projects(codebase))
    tests = sorted(path for path in collection.test_files if not collection.why_ignored(path))
    return tuple(folder for folder, _ in Counter(map(_test_folder, tests)).most_common())


def _test_folder(path: str) -> str:
    """The outermost folder named for tests, or else the top one."""
    match = re.match(r"(.*?/)??test(s|ing)?/", path) or re.match(r".*?/", path)
    return match[0] if match else "./"
