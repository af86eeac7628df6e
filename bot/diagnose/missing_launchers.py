"""Puts `torchrun` before a script that `python` leaves one process, as those for Accelerate or `Trainer`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from bot.analysis.codebase import Codebase
from bot.model import Status
from bot.policy.launch import read_launch_line, under_torchrun
from bot.run.requests import Mode, RunPlan, requests_for
from bot.run.results import RunResult
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry, ScriptEntry

TWO = Topology(2)


def add_launchers(entries: Sequence[PytestEntry], head: Codebase) -> RunPlan[tuple[PytestEntry, ...]]:
    """Keeps a line that uses several devices as it is written, or whose ranks would join no group."""
    launched = {
        each: new for each in entries if isinstance(each, ScriptEntry) and (new := _launched(each, head))
    }
    as_written = yield from _step_on_two(launched, head)
    alone = {old: launched[old] for old, result in as_written.items() if _needs_launcher(result)}
    tried = yield from _step_on_two(alone.values(), head)
    joining: dict[PytestEntry, PytestEntry] = {
        old: new for old, new in alone.items() if new in tried and TWO.devices in tried[new].ranks
    }
    return tuple(joining.get(each, each) for each in entries)


def _step_on_two(entries: Collection[ScriptEntry], head: Codebase) -> RunPlan[dict[ScriptEntry, RunResult]]:
    if not entries:
        return {}
    short = [replace(each, script=each.script.model_copy(update={"steps": 1})) for each in entries]
    grid = yield requests_for(short, {TWO: None}, head, Mode.PLAIN)
    return {each: result for each in entries if (result := grid.row(each.test).get(TWO))}


def _needs_launcher(result: RunResult) -> bool:
    """`Trainer` falls back on `DataParallel`, which many of its subclasses refuse."""
    return result.wants_launcher or (result.status is Status.NEEDS_GPU and not result.ranks)


def _launched(entry: ScriptEntry, head: Codebase) -> ScriptEntry | None:
    """JAX drives all devices from one process, and a script that is told the count starts its own ranks."""
    script, line = entry.script, entry.script.line
    is_told = any("{count}" in word for word in (*line.program, *line.env.values()))
    if not (line.is_python and entry.main) or is_told or b"jax" in head.read_or_empty(entry.main):
        return None
    lines = {"run": script.run, "resume": script.resume}
    lines = {
        key: under_torchrun(text) for key, text in lines.items() if text and read_launch_line(text).is_python
    }
    return replace(entry, script=script.model_copy(update=lines))
