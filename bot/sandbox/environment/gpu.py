"""Tells GPU-only packages from the rest, and takes them out of a `pylock.toml`."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bot.model import Frozen

# These have CPU builds of the same version.
TORCH = ("torch", "torchvision", "torchaudio")
_VENDORS = r"nvidia-(?!ml-py).+|cuda-.+|jax-(cuda|rocm).+|libtpu(-nightly)?|(pytorch-)?triton(-rocm|-xpu)?"
# The config names modules. Their distributions add a flavour: cupy-cuda12x, flashinfer-python.
_FLAVOUR = r"(-(cu\d|cuda|cubin|rocm|python|torch|jax).*)?"
_PINNED_GPU_BUILD = re.compile(r"(== *[\d.]+)\+(cu|rocm|xpu)[\w.]*")
_BEFORE_PACKAGE = re.compile(r"^(?=\[\[packages\]\])", re.MULTILINE)


def is_gpu_only(name: str, gpu_packages: Sequence[str]) -> bool:
    listed = (f"{normal_name(module)}{_FLAVOUR}" for module in gpu_packages)
    return bool(re.fullmatch("|".join([_VENDORS, *listed]), normal_name(name)))


def named_in(texts: Iterable[str], gpu_packages: Sequence[str]) -> list[str]:
    """The GPU-only packages that these texts name, for uv to skip. Some need CUDA even for their metadata."""
    words = {word for text in texts for word in re.findall(r"[A-Za-z][\w.-]*[A-Za-z0-9]", text, re.ASCII)}
    names = {normal_name(word) for word in (*words, *gpu_packages) if is_gpu_only(word, gpu_packages)}
    return sorted({name.strip("-") for name in names} - {""})


def without_gpu_builds(requirements: str) -> str:
    """`torch==2.3.0+cu121` becomes `torch==2.3.0`, which the CPU build satisfies."""
    return _PINNED_GPU_BUILD.sub(r"\1", requirements)


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class _LockedDirectory(Frozen):
    path: str


class LockedPackage(Frozen):
    name: str
    version: str = ""
    marker: str = ""
    directory: _LockedDirectory | None = None

    @property
    def requirement(self) -> str:
        """A requirement that any build of this version satisfies, CPU or GPU."""
        pin = f"=={self.version.partition('+')[0]}" if self.version else ""
        return f"{self.name}{pin}{f' ; {self.marker}' if self.marker else ''}"


@dataclass(frozen=True)
class SplitLock:
    # The lock, cut down to what is installed unchanged. None if that is nothing.
    lock: str | None
    # To be resolved again as CPU builds.
    torch: list[LockedPackage]
    # The repository's own packages.
    local: list[LockedPackage]


def packages(lock: str) -> list[LockedPackage]:
    return [LockedPackage.model_validate(table) for table in tomllib.loads(lock).get("packages", ())]


def missing_jax_plugin(lock: str) -> str | None:
    """The requirement for NVIDIA's plugin, if the lock has JAX and none. Many leave that to users."""
    versions = {package.name: package.version for package in packages(lock)}
    if not versions.get("jax") or any(re.match("jax-(cuda|rocm)", name) for name in versions):
        return None
    return f"jax[cuda12]=={versions['jax']}"


def split_lock(lock: str, gpu_packages: Sequence[str], for_gpus: bool = False) -> SplitLock:
    head, *texts = _BEFORE_PACKAGE.split(lock)
    listed = packages(lock)
    if len(listed) != len(texts):
        raise ValueError("pylock.toml must give each package a `[[packages]]` table")
    kept, torch, local = [], [], []
    for package, text in zip(listed, texts, strict=True):
        if package.directory:
            local.append(package)
        elif for_gpus:
            kept.append(text)
        elif package.name in TORCH and "+cpu" not in package.version:
            torch.append(package)
        elif not is_gpu_only(package.name, gpu_packages):
            kept.append(text)
    return SplitLock(head + "".join(kept) if kept else None, torch, local)
