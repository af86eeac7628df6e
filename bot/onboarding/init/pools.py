"""Guesses GPU pools from the labels of a repository's self-hosted runners."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bot.onboarding.workflow import at, parse
from bot.policy.gpu import GpuPlatform

Labels = tuple[str, ...]

_ROCM = r"rocm|amd.?gpu|gfx\d+\w?|mi\d{2,3}[ax]?"
_GPU = rf"(?:{_ROCM}|gpus?|cuda|nvidia|g?[abhv][1-38]00|a10g?|a[34]0|a[4-6]000|l4|l40s?|t4|rtx.?\d{{4}})"
_NAMES_GPU = re.compile(rf"(?:(?<![a-z])|(?<=\dx)){_GPU}(?:(?![a-z\d])|(?=x\d))|gpu|cuda|rocm")
# 8xa100, 4-gpu; a100-x8, a100-80gb-x8, gpus-4. A bare number after `gpu` may as well be a machine's.
_COUNTS = (
    re.compile(rf"(?<![a-z\d])(?<!\d\.)(\d\d?)(?:x[-_.]?{_GPU}|[-_]?gpu)"),
    re.compile(rf"{_GPU}(?:[-_]\d+gb?)?[-_.]?x(\d\d?)(?![a-z\d])"),
    re.compile(r"gpus[-_.:=]?(\d\d?)(?![a-z\d])"),
)
# Plausible GPU counts. Other numbers belong to a CUDA version, or to `x64`.
_ON_ONE_HOST = {*range(1, 9), 16}
_MATRIX_VALUE = re.compile(r"\$\{\{\s*matrix\.([\w.-]+)\s*\}\}")
_RUNNER_INPUT = re.compile(r"(runner|runs.on)$", re.IGNORECASE)
_USUAL_LABEL = re.compile(r"[\w][\w.:=+ -]{0,99}", re.ASCII)


@dataclass(frozen=True)
class PoolCandidate:
    labels: Labels
    platform: GpuPlatform
    # None if the labels do not say.
    gpus: int | None

    @property
    def name(self) -> str:
        gpu_labels = [
            label for label in map(str.lower, self.labels) if _NAMES_GPU.search(label)
        ] or self.labels
        return re.sub(r"[^a-z0-9.]+", "-", gpu_labels[-1].lower()).strip("-.")[:50] or "gpu"


def candidates(seen: Iterable[Labels]) -> list[PoolCandidate]:
    """The runners whose labels name a GPU or, if none do, those that are self-hosted."""
    usable = (labels for labels in seen if all(map(_USUAL_LABEL.fullmatch, labels)))
    distinct = sorted({frozenset(map(str.lower, labels)): labels for labels in usable}.values())
    named = [labels for labels in distinct if _NAMES_GPU.search(" ".join(labels).lower())]
    return [_candidate(labels) for labels in named or distinct if named or _is_self_hosted(labels)]


def _is_self_hosted(labels: Labels) -> bool:
    return "self-hosted" in map(str.lower, labels)


def _candidate(labels: Labels) -> PoolCandidate:
    text = " ".join(labels).lower()
    counts = {int(count) for pattern in _COUNTS for count in pattern.findall(text)} & _ON_ONE_HOST
    gpus = counts.pop() if len(counts) == 1 else None
    return PoolCandidate(labels, GpuPlatform.ROCM if re.search(_ROCM, text) else GpuPlatform.CUDA, gpus)


def labels_in(workflow: bytes) -> Iterator[Labels]:
    """Each job's `runs-on`, or the runner that it hands to a reusable workflow, across its matrix."""
    for _, job in _items(at(parse(workflow), "jobs")):
        handed = [value for key, value in _items(at(job, "with")) if _RUNNER_INPUT.search(key)]
        for choice in (at(job, "runs-on", "labels") or at(job, "runs-on"), *handed):
            yield from _expanded(_words(choice), at(job, "strategy", "matrix"))


def _expanded(labels: Labels, matrix: object) -> Iterator[Labels]:
    varying = next(filter(None, map(_MATRIX_VALUE.search, labels)), None)
    if varying is None:
        yield labels
        return
    for value in _matrix_values(matrix, varying[1].split(".")):
        yield tuple(dict.fromkeys(label.replace(varying[0], word) for label in labels for word in value))


def _items(node: object) -> Iterable[tuple[str, object]]:
    return node.items() if isinstance(node, dict) else ()


def _matrix_values(matrix: object, path: list[str]) -> list[Labels]:
    axis, included = at(matrix, path[0]), at(matrix, "include")
    values = [at(entry, *path[1:]) for entry in axis] if isinstance(axis, list) else []
    values += [at(entry, *path) for entry in included] if isinstance(included, list) else []
    return [_words(value) for value in values]


def _words(node: object) -> Labels:
    return tuple(item for item in (node if isinstance(node, list) else [node]) if isinstance(item, str))
