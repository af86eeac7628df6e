"""Builds an environment from one commit. This runs in the sandbox, or as a program on a runner."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bot.model import Frozen
from bot.sandbox import bubblewrap
from bot.sandbox.environment import gpu
from bot.sandbox.environment.dependencies import (
    ARCHIVES,
    WANTED,
    WANTED_ON_GPUS,
    dependency_files,
    export_options,
    find_declared,
    parse_toml,
    project_folders,
)
from bot.sandbox.environment.layout import find_layout

# A runner has no mounts, and names its own folders.
CHECKOUT_VARIABLE, FOLDER_VARIABLE = "RANKSWEEP_BUILD_CHECKOUT", "RANKSWEEP_BUILD_FOLDER"
CHECKOUT = Path(os.environ.get(CHECKOUT_VARIABLE, bubblewrap.CHECKOUT))
ENVIRONMENT = Path(os.environ.get(FOLDER_VARIABLE, bubblewrap.ENVIRONMENT))
_AS_LOCK = ("--format", "pylock.toml")
# Removed from the project's files, as the build uses ranksweep's own uv.
_UV_VERSION = re.compile(r"^required-version *=.*", re.MULTILINE)
_VENV = ENVIRONMENT / "venv"
PYTHON = _VENV / "bin/python"
# Removed at the end. On the environment's file system, so that uv links files rather than copies them.
_WORK = ENVIRONMENT / "work"
_SOURCE = _WORK / "source"
_GPU_NAMES = _WORK / "gpu-packages.txt"
_TOOLS = _WORK / "bin"


class BuildSpec(Frozen):
    """What the host asks the sandbox to build."""

    commit: str
    setup: str | None
    gpu_packages: tuple[str, ...]
    # The paths of the submodules, which are mounted in the checkout.
    submodules: tuple[str, ...]
    # Keeps the GPU builds and the GPU-only packages.
    for_gpus: bool = False


def main(arguments: list[str]) -> int:
    uv_path, text = arguments
    try:
        spec = BuildSpec.model_validate_json(text)
        _prepare(uv_path, spec.for_gpus)
        _build(spec)
    except (BuildFailed, OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1
    shutil.rmtree(_WORK, ignore_errors=True)
    return 0


def _build(spec: BuildSpec) -> None:
    shutil.copytree(CHECKOUT / ".git", _SOURCE / ".git")
    _run(["git", "reset", "--quiet", "--hard", spec.commit], "git")
    for path in spec.submodules:
        shutil.copytree(CHECKOUT / path, _SOURCE / path, symlinks=True, dirs_exist_ok=True)
    paths = _run(["git", "ls-files", "-z"], "git").split("\0")[:-1]
    files = dependency_files(_SOURCE, paths, spec.setup)
    texts = [_adapt(path, spec.for_gpus) for path in files if not path.endswith(ARCHIVES)]
    left_out = [] if spec.for_gpus else gpu.named_in([*texts, spec.setup or ""], spec.gpu_packages)
    _GPU_NAMES.write_text("\n".join(left_out))
    _uv("venv", str(_VENV))
    if spec.setup:
        if "-m pip" in spec.setup:
            _uv("pip", "install", "--no-config", "pip")
        _run(["bash", "-ec", spec.setup], "the `setup` command", output=sys.stderr.fileno())
        _replace_installed_copies()
    else:
        _install(_declared_lock(paths, spec.for_gpus), spec)
    for folder in project_folders(paths, _read):
        _add_if_absent(_SOURCE / folder)
    if not any(_VENV.glob("lib/*/site-packages/pytest-*.dist-info")):
        _uv("pip", "install", "--no-config", "pytest")


def _adapt(path: str, for_gpus: bool) -> str:
    """Rewrites our copy of a dependency file for this host, and returns its text."""
    file = _SOURCE / path
    if not file.is_file() or not file.resolve().is_relative_to(_SOURCE) or file.name == "uv.lock":
        return ""
    text = _UV_VERSION.sub("", os.fsdecode(file.read_bytes()))
    text = text if for_gpus else gpu.without_gpu_builds(text)
    file.write_bytes(os.fsencode(text))
    return text


def _declared_lock(paths: list[str], for_gpus: bool) -> str:
    """Has uv turn what the project declares into a pylock.toml. Empty if it declares nothing."""
    # Fails the build if that file is not valid.
    _read_pyproject(_SOURCE)
    names = WANTED_ON_GPUS if for_gpus else WANTED
    usable = [path for path in paths if not (for_gpus and "cpu" in path.lower())]
    declared = find_declared(usable, _read, wanted=names)
    if declared.lock == "uv.lock":
        options = export_options(parse_toml(_read(declared.lock)), names)
        return _uv("export", "--frozen", "--all-packages", *_AS_LOCK, *options)
    if declared.lock:
        return _read(declared.lock).decode("utf-8-sig")
    wanted = [f"-r {path}" for path in declared.requirements]
    groups = [f"--group={name}" for name in declared.groups]
    for folder in project_folders(paths, _read) if declared.package or not (wanted or groups) else ():
        _make_installable(_SOURCE / folder)
        # In this form, an extra that the project lacks is no error.
        wanted.append(f"-e ./{folder}[{','.join(names)}]")
        if folder:
            own = find_declared(paths, _read, folder, wanted=names).groups
            groups += [f"--group={folder}pyproject.toml:{name}" for name in own]
    # `tool.uv.sources` often ties PyTorch to a CUDA index.
    any_source = [f"--no-sources-package={name}" for name in gpu.TORCH if not for_gpus]
    return _resolve(wanted, *groups, *any_source) if wanted or groups else ""


def _make_installable(folder: Path) -> None:
    pyproject = _read_pyproject(folder)
    if (
        "project" not in pyproject
        and pyproject.get("tool", {}).get("poetry", {}).get("package-mode") is False
    ):
        raise BuildFailed(
            "only Poetry can read a project with `package-mode = false`. Set `setup` in the config"
        )
    # uv takes a folder with only a setup.cfg for no project.
    if not (folder / "setup.py").exists():
        (folder / "pyproject.toml").touch()


def _resolve(requirements: list[str], *options: str) -> str:
    return _uv("pip", "compile", "-", *_AS_LOCK, *options, given="\n".join(requirements))


def _read(path: str | Path) -> bytes:
    return (_SOURCE / path).read_bytes() if (_SOURCE / path).is_file() else b""


def _read_pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    try:
        return parse_toml(_read(file))
    except ValueError as error:
        raise BuildFailed(f"{file.relative_to(_SOURCE)} is not valid: {error}") from None


def _install(lock: str, spec: BuildSpec) -> None:
    found = gpu.split_lock(lock, spec.gpu_packages, spec.for_gpus)
    if found.torch:
        # A CPU build needs nothing that the CUDA build does not, so the rest of the lock still holds.
        cpu = _resolve([package.requirement for package in found.torch], "--no-deps", "--no-config")
        for package in gpu.packages(cpu):
            if package.name == "torch" and "+cpu" not in package.version and platform.machine() == "x86_64":
                raise BuildFailed(
                    f"the package index has no CPU build of torch {package.version}, "
                    "and the CUDA build is not installed"
                )
        _install_locked(cpu)
    if found.lock:
        _install_locked(found.lock)
    if spec.for_gpus and (plugin := gpu.missing_jax_plugin(lock)):
        _uv("pip", "install", "--no-config", plugin)
    for package in found.local:
        assert package.directory
        _point_at_checkout(package.name, _SOURCE / package.directory.path, package.version)


def _install_locked(lock: str) -> None:
    # Relative paths in the lock start at the project's root.
    file = _SOURCE / "pylock.ranksweep.toml"
    file.write_text(lock)
    _uv("pip", "install", "--requirements", file.name)


def _point_at_checkout(name: str, folder: Path, version: str = "") -> None:
    """Installs one of the repository's packages as a pointer to the checkout, like an editable install."""
    folder = Path(os.path.normpath(folder))
    if not folder.is_relative_to(_SOURCE):
        return
    pyproject = _read_pyproject(folder)
    layout, stem = find_layout(folder, name, pyproject), _stem(name)
    roots = [place for root in layout.roots if (place := _in_checkout(root))]
    with (_site() / "_checkout.pth").open("a") as file:
        file.writelines(f"{root}\n" for root in roots)
    for package, source in layout.renamed.items():
        if (place := _in_checkout(source)) and not os.path.lexists(_site() / package):
            (_site() / package).symlink_to(place)
    if name:
        # Many packages ask for their own version as they load.
        version = version or pyproject.get("project", {}).get("version", "0.0.0")
        metadata = _site() / f"{stem}-{version}.dist-info"
        metadata.mkdir(exist_ok=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def _add_if_absent(folder: Path) -> None:
    """Adds a project that its lock, its requirements or the setup command left out."""
    name = str(_read_pyproject(folder).get("project", {}).get("name", ""))
    installed = {_stem(each.name) for each in distributions(path=[str(_site())])}
    if _stem(name) not in installed:
        _point_at_checkout(name, folder)


def _stem(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).lower()


def _in_checkout(path: Path) -> Path | None:
    path = Path(os.path.normpath(path))
    return CHECKOUT / path.relative_to(_SOURCE) if path.is_relative_to(_SOURCE) else None


def _replace_installed_copies() -> None:
    """Undoes a setup command's `pip install .`, and keeps the dependencies that came with it."""
    for installed in list(distributions(path=[str(_site())])):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        folder = Path(unquote(urlsplit(origin.get("url", "")).path))
        if "dir_info" not in origin or not folder.is_relative_to(_WORK):
            continue
        if folder.is_relative_to(_SOURCE) and _is_tracked(folder):
            name, version = installed.name, installed.version
            _uv("pip", "uninstall", name)
            _point_at_checkout(name, folder, version)
        elif origin["dir_info"].get("editable"):
            # Its folder ends with the build.
            _uv("pip", "install", "--reinstall", "--no-deps", str(folder))


def _is_tracked(folder: Path) -> bool:
    """Whether git tracks the folder. One that `setup` cloned is not in the checkout, so its copy stays."""
    return bool(_run(["git", "ls-files", "--", str(folder)], "git"))


def _site() -> Path:
    return next(_VENV.glob("lib/*/site-packages"))


class BuildFailed(Exception):
    """A step of the build failed. The message follows whatever the command itself printed."""


def _prepare(uv_path: str, for_gpus: bool) -> None:
    """Creates the build's folders, and sets the variables that all its commands inherit."""
    for folder in (_TOOLS, _WORK / "tmp", _SOURCE):
        folder.mkdir(parents=True)
    (_TOOLS / "uv").symlink_to(uv_path)
    # pip itself would fetch the CUDA build of PyTorch.
    for name in ("pip", "pip3"):
        (_TOOLS / name).write_text('#!/bin/sh\nexec uv pip "$@"\n')
        (_TOOLS / name).chmod(0o755)
    path = (_TOOLS, PYTHON.parent, Path(sys.executable).resolve().parent, os.environ["PATH"])
    os.environ |= {
        "PATH": os.pathsep.join(map(str, path)),
        "TMPDIR": str(_WORK / "tmp"),
        "VIRTUAL_ENV": str(_VENV),
        "UV_PROJECT_ENVIRONMENT": str(_VENV),
        # Never shared: one build could plant a package in it for the next.
        "UV_CACHE_DIR": str(_WORK / "cache"),
        "UV_PYTHON_INSTALL_DIR": str(ENVIRONMENT / "python"),
        "UV_PYTHON_PREFERENCE": "system",
        "UV_EXCLUDE": str(_GPU_NAMES),
        # Tests cannot write bytecode, and would compile JAX again in every process.
        "UV_COMPILE_BYTECODE": "1",
        "NO_COLOR": "1",
    }
    if os.environ.setdefault("UV_TORCH_BACKEND", "auto" if for_gpus else "cpu").lower() in ("", "none"):
        del os.environ["UV_TORCH_BACKEND"]


def _uv(*args: str, given: str = "") -> str:
    return _run(["uv", "--quiet", *args], f"`{shlex.join(['uv', *args[:2]])}`", given)


def _run(words: list[str], name: str, given: str = "", output: int = subprocess.PIPE) -> str:
    done = subprocess.run(words, cwd=_SOURCE, input=given, stdout=output, text=True, errors="replace")
    if done.returncode:
        raise BuildFailed(f"{name} ended with status {done.returncode}")
    return done.stdout


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
