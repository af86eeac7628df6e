"""A release of a framework may move or retire what the probe hooks into. No review may then pass."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

import bot.probe
from bot.model import Verdict
from bot.probe.frameworks import FRAMEWORKS
from bot.probe.frameworks.symbols import Symbol
from tests.projects import outcomes

SOUND = {
    "jax": "import jax\n\ndef test_it():\n    assert jax.numpy.ones(2).sum() == 2\n",
    "torch": "import torch\n\ndef test_it():\n    assert torch.ones(2).sum() == 2\n",
}
# Runs some code as soon as a module has been imported, before the probe hears of it.
AFTER_IMPORT = """
import sys
from importlib.machinery import SourceFileLoader

def exec_module(loader, module, execute=SourceFileLoader.exec_module):
    execute(loader, module)
    if module.__name__ == {package!r}:
        exec({code!r}, {{"sys": sys, {package!r}: module}})

SourceFileLoader.exec_module = exec_module
"""
REMOVE = """
from importlib import import_module

class Gone:
    def __get__(self, instance, owner):
        raise AttributeError

for spelling in {spellings!r}:
    module, path = spelling.split(":")
    owner, (*owners, name) = import_module(module), path.split(".")
    for each in owners:
        owner = getattr(owner, each, None)
    getattr(owner, "__annotations__", {{}}).pop(name, None)
    if type(owner) is type(sys):
        vars(owner).pop(name, None)
    elif hasattr(owner, name):
        setattr(owner if isinstance(owner, type) else type(owner), name, Gone())
        if not isinstance(owner, type):
            vars(owner).pop(name, None)
        if hasattr(type(owner), "__getattr__"):
            lookup = type(owner).__getattr__
            type(owner).__getattr__ = lambda self, asked: lookup(self, "none" if asked == name else asked)
"""
# Every module of JAX works as before, but knows its bridge by another name.
RENAME_THE_BRIDGE = """
import importlib.util, sys
from importlib.machinery import PathFinder, SourceFileLoader

def get_code(loader, name, compiled=SourceFileLoader.get_code):
    source = loader.get_data(loader.path) if name.startswith("jax") else b""
    if b"xla_bridge" not in source:
        return compiled(loader, name)
    return loader.source_to_code(source.replace(b"xla_bridge", b"platforms_"), loader.path)

class Finder:
    def find_spec(name, path, target=None):
        if name.endswith(".platforms_"):
            return importlib.util.spec_from_file_location(name, f"{path[0]}/xla_bridge.py")

SourceFileLoader.get_code = get_code
sys.meta_path.append(Finder)
"""
IN_CI = ("jax._src.core.get_axis_env", "torch.ops.c10d.allreduce_")
HOOKS = [
    pytest.param(package, symbol, id=str(symbol), marks=() if str(symbol) in IN_CI else pytest.mark.slow)
    for package in FRAMEWORKS
    for symbol in vars(import_module(f"bot.probe.frameworks.{package}.private")).values()
    if isinstance(symbol, Symbol) and symbol.needed_for
]


@pytest.fixture
def review(repo, tmp_path):
    def run(package, site, test=None, **env):
        (tmp_path / "site").mkdir(exist_ok=True)
        (tmp_path / "site/sitecustomize.py").write_text(site)
        repo.write({"test_it.py": test or SOUND[package]})
        report = repo.report("--counts", "1,2,4", PYTHONPATH=str(tmp_path / "site"), **env)
        assert report.verdict is not Verdict.PASSED
        name = rf"{FRAMEWORKS[package].name} \d+\.\d+"
        (gap,) = [item for item in report.unchecked if re.match(name, item.what) and item.gap]
        return report, gap.why

    return run


@pytest.mark.parametrize(("package", "symbol"), HOOKS)
def test_a_hook_that_is_gone_is_a_gap_that_names_the_version(review, package, symbol):
    site = AFTER_IMPORT.format(package=package, code=REMOVE.format(spellings=symbol.spellings))
    test = f"import {symbol.once_loaded or package}\n{SOUND[package]}"
    assert f"{symbol} is missing" in review(package, site, test)[1]


@pytest.mark.slow
def test_no_pass_is_copied_to_other_counts_or_cached_when_jaxs_bridge_has_moved(review, tmp_path):
    test = "import jax\n\ndef test_it():\n    assert jax.device_count() < 4\n"
    for _ in range(2):
        report, why = review("jax", RENAME_THE_BRIDGE, test, RANKSWEEP_CACHE=str(tmp_path / "cache"))
        assert outcomes(report)["test_it"] == {1: "not-run", 2: "not-run", 3: "not-run", 4: "failed"}
        assert why.startswith("on this version ranksweep cannot set the device count and read it back")


@pytest.mark.parametrize(
    ("package", "code", "check"),
    [
        (
            "jax",
            "count = sys.modules['jaxlib.xla_client'].Client.device_count\n"
            "jax.device_count = lambda: count(jax._src.xla_bridge.get_backend())",
            "queries_are_noticed",
        ),
        ("torch", "torch.library.Library.impl = lambda *args, **kwargs: None", "collectives_are_seen"),
    ],
    ids=["jax", "torch"],
)
def test_a_hook_that_is_there_and_sees_nothing_fails_the_self_test(review, package, code, check):
    _, why = review(package, AFTER_IMPORT.format(package=package, code=code))
    assert f"the self-test `{check}` failed" in why


def test_private_symbols_of_frameworks_are_only_in_their_lists():
    found = []
    for file in Path(bot.probe.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())) if file.name != "private.py" else ():
            text = ast.unparse(node) if isinstance(node, ast.Attribute) else getattr(node, "value", "")
            text = text.replace("self._", "") if isinstance(text, str) else ""
            if re.match(rf"({'|'.join(FRAMEWORKS)}|dist|c10d)(lib)?(\.\w+)*\._[a-zA-Z]", text):
                found.append(f"{file.name}: {text}")
    assert found == []
