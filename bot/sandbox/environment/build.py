"""Builds an environment from one commit. All of this runs in the sandbox."""

import json
import os
import platform
import re
import shutil
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bot.model import Frozen
from bot.sandbox.bubblewrap import CHECKOUT
from bot.sandbox.environment import gpu
from bot.sandbox.environment.dependencies import WANTED, find_declared, is_dependency_file, parse_toml
from bot.sandbox.environment.installer import GPU_NAMES, SOURCE, VENV, WORK, BuildFailed, command, prepare, uv

_AS_LOCK = ("--format", "pylock.toml")
# The uv at hand is ranksweep's, whichever the project's developers have agreed on.
_UV_VERSION = re.compile(r"^required-version *=.*", re.MULTILINE)


class BuildSpec(Frozen):
    """What the host asks the sandbox to build."""

    commit: str
    setup: str | None
    gpu_packages: tuple[str, ...]


def main(arguments: list[str]) -> int:
    uv_path, spec = arguments
    try:
        prepare(uv_path)
        _build(BuildSpec.model_validate_json(spec))
    except (BuildFailed, OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1
    shutil.rmtree(WORK, ignore_errors=True)
    return 0


def _build(spec: BuildSpec) -> None:
    shutil.copytree(CHECKOUT / ".git", SOURCE / ".git")
    command(["git", "reset", "--quiet", "--hard", spec.commit], "git")
    paths = command(["git", "ls-files", "-z"], "git").split("\0")[:-1]
    texts = [_adapt(path) for path in paths if is_dependency_file(path) and not path.endswith(".whl")]
    GPU_NAMES.write_text("\n".join(gpu.named_in([*texts, spec.setup or ""], spec.gpu_packages)))
    uv("venv", str(VENV))
    if spec.setup:
        if "-m pip" in spec.setup:
            uv("pip", "install", "--no-config", "pip")
        command(["bash", "-ec", spec.setup], "the `setup` command", output=sys.stderr.fileno())
        _replace_installed_copies()
    else:
        _install(_declared_lock(paths), spec.gpu_packages)
    if not any(VENV.glob("lib/*/site-packages/pytest-*.dist-info")):
        uv("pip", "install", "--no-config", "pytest")


def _adapt(path: str) -> str:
    """Rewrites our copy of a dependency file for a host without GPUs, and gives its text."""
    file = SOURCE / path
    if not file.is_file() or not file.resolve().is_relative_to(SOURCE) or file.name == "uv.lock":
        return ""
    text = _UV_VERSION.sub("", gpu.without_gpu_builds(os.fsdecode(file.read_bytes())))
    file.write_bytes(os.fsencode(text))
    return text


def _declared_lock(paths: list[str]) -> str:
    """Has uv turn what the project declares into a pylock.toml. Empty if it declares nothing."""
    # Fails the build if that file is not valid.
    _read_pyproject(SOURCE)
    declared = find_declared(paths, _read)
    groups = [f"--group={name}" for name in declared.groups]
    if declared.lock == "uv.lock":
        extras = [f"--extra={name}" for name in declared.extras]
        return uv("export", "--frozen", "--all-packages", *_AS_LOCK, *extras, *groups)
    if declared.lock:
        return _read(declared.lock).decode("utf-8-sig")
    wanted = [f"-r {path}" for path in declared.requirements]
    if declared.package:
        # In this form, an extra that the project lacks is no error.
        wanted.append(f"-e .[{','.join(WANTED)}]")
    # `tool.uv.sources` often ties PyTorch to a CUDA index.
    any_source = [f"--no-sources-package={name}" for name in gpu.TORCH]
    return _resolve(wanted, *groups, *any_source) if wanted or groups else ""


def _resolve(requirements: list[str], *options: str) -> str:
    return uv("pip", "compile", "-", *_AS_LOCK, *options, given="\n".join(requirements))


def _read(path: str | Path) -> bytes:
    return (SOURCE / path).read_bytes() if (SOURCE / path).is_file() else b""


def _read_pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    try:
        return parse_toml(_read(file))
    except ValueError as error:
        raise BuildFailed(f"{file.relative_to(SOURCE)} is not valid: {error}") from None


def _install(lock: str, gpu_packages: tuple[str, ...]) -> None:
    found = gpu.split_lock(lock, gpu_packages)
    if found.torch:
        # A CPU build needs nothing that the CUDA build does not, so the rest of the lock still holds.
        cpu = _resolve([package.requirement for package in found.torch], "--no-deps", "--no-config")
        for package in gpu.packages(cpu):
            if package.name == "torch" and "+cpu" not in package.version and platform.machine() == "x86_64":
                raise BuildFailed(
                    f"the service's package index has no CPU build of torch {package.version}, "
                    "and the CUDA build is not installed"
                )
        _install_locked(cpu)
    if found.lock:
        _install_locked(found.lock)
    for package in found.local:
        assert package.directory
        _point_at_checkout(package.name, SOURCE / package.directory.path, package.version)


def _install_locked(lock: str) -> None:
    # Its paths start at the project's root.
    file = SOURCE / "pylock.ranksweep.toml"
    file.write_text(lock)
    uv("pip", "install", "--requirements", file.name)


def _point_at_checkout(name: str, folder: Path, version: str = "") -> None:
    """Like an editable install, which the sweep knows how to follow into its scratch copies."""
    folder = Path(os.path.normpath(folder))
    if not folder.is_relative_to(SOURCE):
        return
    version = version or _read_pyproject(folder).get("project", {}).get("version", "0.0.0")
    source = folder / "src"
    top = source if source.is_dir() and not (source / "__init__.py").exists() else folder
    stem = re.sub(r"[-_.]+", "_", name).lower()
    (_site() / f"_checkout_{stem}.pth").write_text(f"{CHECKOUT / top.relative_to(SOURCE)}\n")
    # Many packages ask for their own version as they load.
    metadata = _site() / f"{stem}-{version}.dist-info"
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def _replace_installed_copies() -> None:
    """Undoes a setup command's `pip install .`, and keeps the dependencies that came with it."""
    for installed in list(distributions(path=[str(_site())])):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        folder = Path(unquote(urlsplit(origin.get("url", "")).path))
        if "dir_info" in origin and folder.is_relative_to(SOURCE) and _is_tracked(folder):
            name, version = installed.name, installed.version
            uv("pip", "uninstall", name)
            _point_at_checkout(name, folder, version)


def _is_tracked(folder: Path) -> bool:
    """A dependency that the command cloned into the tree is not in the checkout, and must stay."""
    return bool(command(["git", "ls-files", "--", str(folder)], "git"))


def _site() -> Path:
    return next(VENV.glob("lib/*/site-packages"))
