"""A seeded repository of any size, whose last commit is a pull request to 20 files.

File sizes are log-normal around 170 lines, as in large training frameworks. Imports favour early modules, so
a few are loaded by nearly everything, and the pull request edits the foremost of them.
"""

import random
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

CHANGED_SOURCES, CHANGED_TESTS = 14, 6
_NOUNS = [
    "batch", "cache", "config", "logits", "window", "vocab", "layer", "router", "buffer", "metric",
    "schedule", "loader", "state", "tensor", "scale", "mask", "offset", "weight", "kernel", "stream",
    "policy", "budget", "record", "sample", "prompt", "adapter", "gate", "norm", "frame", "block",
]  # fmt: skip
_VERBS = [
    "build", "load", "merge", "pack", "apply", "resolve", "update", "collect", "encode", "restore", "check",
    "convert",
]  # fmt: skip
_PLAIN = '''
def {name}({a}: Any, {b}: Optional[dict] = None, *, strict: bool = False) -> dict:
    """Return the {a} that goes with a {b}.

    Args:
        {a}: the values to look at; it is important that they are not empty.
        {b}: overrides, by name. Defaults to none.
    """
    {a}_{c} = {{"kind": "{c}", "limit": 7}}
    for key, value in ({b} or {{}}).items():
        # Unknown keys don't matter unless the caller asks.
        if strict and key not in {a}_{c}:
            raise KeyError(f"unknown {b} option {{key!r}}")
        {a}_{c}[key] = value
    logger.debug("using %s for %s", {a}_{c}, {a})
    return {callee}({a}_{c})

'''
_CLASS = '''
class {title}:
    """Keeps the {a} of a {b} between steps."""

    def __init__(self, {a}_{b}, limit: int = 7):
        self.{a}_{b} = {callee}({a}_{b})
        self.limit = limit
        self.{b}_{c}_history = []

    def forward(self, {c}):
        if len(self.{b}_{c}_history) >= self.limit:
            self.{b}_{c}_history.pop(0)
        self.{b}_{c}_history.append({c})
        return np.asarray({c}, dtype="float32") * self.{a}_{b}["limit"]

'''
_SHARDED = '''
def {name}({a}, rank: int, world_size: int, limit: int = 7):
    """The part of the {a} that one rank works on."""
    length = {a}.shape[0]
    if length % world_size:
        raise ValueError(f"{{length}} rows do not split over {{world_size}} ranks")
    share = length // world_size
    {b}_{c} = {callee}({a})
    return {a}[rank * share : (rank + 1) * share], {b}_{c}

'''
_REDUCED = '''
def {name}({a}, {b}, limit: int = 7):
    """Average the {a} over all ranks, and let the first one log it."""
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    {a}_{c} = torch.as_tensor({a}, device=device)
    dist.all_reduce({a}_{c})
    if dist.get_rank() == 0:
        logger.info("%s", {callee}({b}))
    dist.barrier()
    return {a}_{c} / dist.get_world_size()

'''
_MESHED = '''
def {name}({a}_size=None, limit: int = 7):
    """Zeros with their first axis over all devices."""
    {a}_size = {a}_size or jax.device_count() * 2
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    {b}_{c} = jax.NamedSharding(mesh, jax.P("data"))
    return {callee}(jax.device_put(np.zeros(({a}_size, limit)), {b}_{c}))

'''
_TEST = """
@pytest.mark.parametrize("limit", [1, 7])
def test_{name}(limit):
    {a}_{c} = np.arange(8 * limit, dtype="float32").reshape(8, -1)
    {b} = {callee}({a}_{c})
    # Nothing may be lost on the way.
    assert {b} is not None
    np.testing.assert_allclose({a}_{c}.sum(), np.sum({b}), rtol=1e-6, err_msg="{a} against {b}")

"""
_HEAD = '''"""The {0} of a {1}."""

import logging
import os
from typing import Any, Optional

import numpy as np
'''
_LIMIT = re.compile(r'"limit"(: |, \[1, )\d')
# What the pull request brings in, for the rules to find.
_FAULT = """
def take_local_rows(rows, rank, world_size):
    share = len(rows) // world_size
    return rows[rank * share : (rank + 1) * share]
"""


def generate(root: Path, files: int, seed: int = 0) -> None:
    """The changed files are the same whatever the size."""
    modules = [f"pkg.area{number // 40}.part{number}" for number in range(files * 2 // 3)]
    texts = {
        "pyproject.toml": '[tool.pytest.ini_options]\ntestpaths = ["tests"]\n',
        "src/pkg/__init__.py": "",
    }
    texts["tests/conftest.py"] = "import pytest\n"
    exported: list[tuple[str, str]] = []
    sources, tests = [], []
    for number, module in enumerate(modules):
        chance = random.Random(f"{seed} {module}")
        used = [exported[int(number * chance.random() ** 3)] for _ in range(min(number, 7))]
        is_changed = number % 20 == 0 and number // 20 < CHANGED_SOURCES
        spread = is_changed or chance.random() < 0.15
        templates = (_PLAIN, _CLASS, _SHARDED, _REDUCED, _MESHED) if spread else (_PLAIN, _PLAIN, _CLASS)
        frameworks = "import jax\nimport torch\nimport torch.distributed as dist\n" if spread else ""
        path = f"src/{module.replace('.', '/')}.py"
        texts[path], name = _module(chance, frameworks, used, templates, is_changed)
        texts[f"src/pkg/area{number // 40}/__init__.py"] = ""
        exported.append((module, name))
        sources += [path] if is_changed else []
    for number in range(files - len(texts)):
        chance = random.Random(f"{seed} test {number}")
        used = [exported[number], *(exported[int(number * chance.random() ** 3)] for _ in range(3))]
        path = f"tests/area{number // 40}/test_part{number}.py"
        is_changed = number % 20 == 0 and number // 20 < CHANGED_TESTS
        texts[path], _ = _module(chance, "import pytest\n", used, (_TEST,), is_changed)
        tests += [path] if is_changed else []
    _commit(root, texts)
    edited = {path: "9".join(texts[path].rsplit("7", 1)) for path in (*sources, *tests)}
    edited[sources[-1]] += _FAULT
    _commit(root, edited)


def push(root: Path, paths: Sequence[str]) -> None:
    """Edits the first function of each file, which is the one that other modules call."""
    texts = {path: (root / path).read_text() for path in paths}
    _commit(root, {path: _LIMIT.sub(r"\g<0>1", text, count=1) for path, text in texts.items()})


def _module(
    chance: random.Random, libraries: str, used: list[tuple[str, str]], templates: tuple[str, ...], long: bool
) -> tuple[str, str]:
    """Its text, and the name of its first function. Long files are the likelier to be changed."""
    text = _HEAD.format(*chance.sample(_NOUNS, 2)) + libraries + "\n"
    text += "".join(f"from {module} import {name}\n" for module, name in dict.fromkeys(used))
    text += "\nlogger = logging.getLogger(__name__)\n\n"
    lines, names = min(chance.lognormvariate(5.8 if long else 5.14, 0.8), 3000), []
    while not names or text.count("\n") < lines:
        a, b, c = chance.sample(_NOUNS, 3)
        name = f"{chance.choice(_VERBS)}_{a}_{b}_{c}"
        callee = chance.choice([*(name for _, name in used), "dict", "dict"])
        template = chance.choice(templates) if names else templates[0]
        text += template.format(name=name, title=name.title().replace("_", ""), a=a, b=b, c=c, callee=callee)
        names.append(name)
    # Imports also stand in functions, so a file has to be read to its end.
    if chance.random() < 0.3:
        text += "\ndef main():\n    import argparse\n\n    return argparse.ArgumentParser().parse_args()\n"
    return text, names[0]


def _commit(root: Path, texts: dict[str, str]) -> None:
    for path, text in texts.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    git = ["git", "-C", str(root), "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for command in (["init", "-q"], ["add", "-A"], ["-c", "gc.auto=0", "commit", "-qm", "Change"]):
        subprocess.run([*git, *command], check=True)
