"""Makes entries of the config's launch lines, and of test files that are really scripts."""

import ast
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from bot.analysis.codebase import Codebase
from bot.analysis.folders import is_within, join
from bot.analysis.modules import Modules, module_name
from bot.analysis.projects import Projects
from bot.analysis.syntax import Def, last_name, walk_except
from bot.policy.scripts import Script
from bot.selection.entries import SCRIPT_PREFIX, ScriptEntry

_JOINS = ("init_process_group", "init_distributed", "init_device_mesh")


def script_entries(head: Codebase, scripts: tuple[Script, ...], is_typed: bool = False) -> list[ScriptEntry]:
    found: dict[str, ScriptEntry] = {}
    for number, script in enumerate(scripts, 1):
        main = main_file(head, script)
        name = script.name or re.sub(r"[^\w.-]", "_", module_name(main)) or "run"
        name = SCRIPT_PREFIX + name + f"-{number}" * (SCRIPT_PREFIX + name in found)
        project = head.shared(Projects).project(main or join(script.line.folder, "_"))
        found[name] = ScriptEntry(name, project, script=script, main=main, is_typed=is_typed)
    return list(found.values())


def main_file(head: Codebase, script: Script) -> str:
    line = script.line
    if line.module:
        names, importer = (f"{line.module}.__main__", line.module), join(line.folder, "_.py")
        return next(filter(None, (head.shared(Modules).resolve(importer, each) for each in names)), "")
    paths = (join(line.folder, word) for word in line.program if word.endswith(".py"))
    return next((path for path in [*paths][:1] if path in head.paths), "")


def files_given(head: Codebase, entry: ScriptEntry) -> Iterator[str]:
    """Yields the files that its commands name, or that are in a folder which they name."""
    line = entry.script.line
    words = [*line.env.values(), *line.options, *line.program]
    with suppress(ValueError):
        words += shlex.split(entry.script.prepare or "")
    folders = head.shared(Projects).folders
    yield from filter(None, [entry.main])
    for path in filter(None, (join(line.folder, word.rpartition("=")[2]) for word in words)):
        yield from [path] if path in head.paths else ()
        yield from (each for each in head.paths if is_within(each, path)) if path in folders else ()


def as_script(head: Codebase, path: str, project: str, has_tests: bool) -> ScriptEntry | None:
    """Gives an entry for a test file whose ranks join when it is started, and not when pytest runs it."""
    source = head.read_or_empty(path)
    if b"torch" not in source:
        return None
    tree = head.tree_or_empty(path)
    guards = [each for each in tree.body if isinstance(each, ast.If) and "__main__" in ast.unparse(each.test)]
    own = walk_except(guards if has_tests else tree.body, lambda node: isinstance(node, Def | ast.ClassDef))
    called = {last_name(node) for node in own if isinstance(node, ast.Call)}
    joins_later = bool(guards) and not has_tests and any(name.encode() in source for name in _JOINS)
    if not (called.intersection(_JOINS) or joins_later):
        return None
    launcher = "python" if b"spawn(" in source else "torchrun"
    start = f"cd {shlex.quote(project)} && " * bool(project)
    file = shlex.quote(f"./{path.removeprefix(f'{project}/')}")
    # Braces in a file's name are no placeholders, so the line is not validated.
    script = Script.model_construct(run=f"{start}{launcher} {file}", steps=0)
    return ScriptEntry(path, project, script=script, main=path)
