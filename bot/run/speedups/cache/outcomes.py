"""Recalls the results that a change cannot have touched, and remembers new ones."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from bot.analysis.cache import Folder, digest
from bot.analysis.codebase import Codebase
from bot.model import Location, Status
from bot.policy import Policy
from bot.run.plan import file_selection
from bot.run.results import Grid, Row, Run, RunResult, entry_id, passing
from bot.run.speedups.cache.fingerprint import Fingerprint, Invalidation
from bot.run.speedups.cache.tree import CheckoutState, stamp
from bot.run.speedups.dependencies import Dependencies
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry, ScriptEntry

# A push reruns some of a file's tests, and the others' results stay with the sweep that gave them.
SWEEPS_KEPT = 8
_SETTINGS = {"counts", "probe_counts", "env", "pytest_args", "gpu_packages"}
_SETTINGS |= {"test_timeout", "compare_training"}
_OF_THE_SHELL = re.compile(
    r"_|(OLD)?PWD|SHLVL|TMPDIR|LINES|COLUMNS|(TERM|SSH|RANKSWEEP)_.*|PYTEST_CURRENT_TEST"
)
# Python, or a program that reads no file; with no input, pipe, pattern or inner command for the shell.
_SEEN_COMMAND = re.compile(r"(?!.*([<|`*?]|\$\())(\w+=\S* )*(python[\d.]*|cd|echo|mkdir|touch) .*")


@dataclass(frozen=True)
class _Saved:
    """One sweep of one test file. Topologies are stored as they read."""

    fingerprint: str = ""
    # By topology, all of its tests, whether they were selected or not.
    defined: dict[str, dict[str, Location]] = field(default_factory=dict)
    # By test id, or by path if the file was skipped whole; then by topology.
    rows: dict[str, dict[str, RunResult]] = field(default_factory=dict)
    # The first lines of the functions whose points were reported.
    watched: tuple[Location, ...] = ()


class OutcomeCache:
    def __init__(
        self, folder: Folder, codebase: Codebase, python: Path, policy: Policy, watched: Collection[Location]
    ) -> None:
        self._watched = tuple(watched)
        self._folder, self._codebase, self._policy = folder, codebase, policy
        self._tree = CheckoutState(codebase)
        self._invalidation = cache(self._read_invalidation)
        settings = policy.model_dump_json(include=_SETTINGS)
        env = sorted(item for item in os.environ.items() if not _OF_THE_SHELL.fullmatch(item[0]))
        self._variables = [*(value for _, value in env), *policy.env.values()]
        self._setting = digest(json.dumps([str(python), settings, env, _own_stamps()]).encode())

    def recall(
        self, entries: Sequence[PytestEntry], topologies: Sequence[Topology]
    ) -> tuple[Grid, list[PytestEntry]]:
        """Gives the results that still hold, and the entries that have tests left to run."""
        grid, due = Grid({each: Run() for each in topologies}), []
        # Taken before any test runs, to see afterwards whether the tree was edited meanwhile.
        self._before, self._entries = self._tree.files, entries
        for entry in entries:
            sweeps, selection = list(self._valid(entry)), file_selection(entry)
            rows = {name: row for sweep in reversed(sweeps) for name, row in sweep.rows.items()}
            is_whole = entry.path in rows or bool(sweeps and sweeps[0].defined)
            for key, run in ((str(topology), run) for topology, run in grid.runs.items()):
                if entry.path in rows:
                    run.files[entry.path] = rows[entry.path][key]
                for test, place in sweeps[0].defined.get(key, {}).items() if sweeps else ():
                    if selection.selects(test, place):
                        run.defined[test] = place
                        run.tests.update({test: rows[test][key]} if key in rows.get(test, ()) else {})
                        is_whole &= test in run.tests
            due += [] if is_whole else [entry]
        return grid, due

    def remember(self, grid: Grid, entries: Sequence[PytestEntry], unusual: set[str]) -> None:
        """`unusual` holds the tests and files whose results would not be enough to rerun them by."""
        if not entries or CheckoutState(Codebase(self._codebase.root)).files != self._before:
            return
        sweeps = _by_file(grid, self._policy.counts, unusual)
        together: dict[frozenset[Dependencies], list[PytestEntry]] = defaultdict(list)
        for entry in entries:
            parts = (each for run in grid.runs.values() for each in run.dependencies.get(entry.path, ()))
            together[frozenset(parts)].append(entry)
        for shared, files in together.items():
            used = Dependencies.of_all(shared)
            # With no packages, no process got to its end.
            if not used.packages or used.of("unseen") or any(map(_reads_unseen, files)):
                continue
            fingerprint = Fingerprint.of(
                used, [file.path for file in files], self._tree, self._folder, self._variables
            )
            key = self._folder.keep(fingerprint.model_dump_json().encode())
            for entry in (file for file in files if file.path in sweeps):
                newest = replace(sweeps[entry.path], fingerprint=key, watched=self._watched)
                self._save(entry, [newest, *self._saved(entry)])
        self._folder.prune()

    def forget(self, tests: Collection[str]) -> None:
        files = set(map(entry_id, tests))
        for entry in (entry for entry in self._entries if entry.path in files):
            kept = (
                replace(s, rows={n: row for n, row in s.rows.items() if n not in tests})
                for s in self._saved(entry)
            )
            self._save(entry, list(kept))

    def _key(self, entry: PytestEntry) -> str:
        return f"{self._setting} {entry.project} {entry.path} {getattr(entry, 'script', '')}"

    def _save(self, entry: PytestEntry, sweeps: list[_Saved]) -> None:
        self._folder.write(self._key(entry), _format().dump_json(sweeps[:SWEEPS_KEPT]))

    def _saved(self, entry: PytestEntry) -> list[_Saved]:
        with suppress(ValidationError):
            return _format().validate_json(saved) if (saved := self._folder.read(self._key(entry))) else []
        return []

    def _read_invalidation(self, key: str) -> Invalidation | None:
        with suppress(ValidationError):
            return Invalidation(
                Fingerprint.model_validate_json(self._folder.read(key) or ""), self._tree, self._folder
            )
        return None

    def _valid(self, entry: PytestEntry) -> Iterator[_Saved]:
        """Yields the saved sweeps, newest first, with today's lines and only the rows that still hold."""
        for sweep in self._saved(entry):
            if not (changes := self._invalidation(sweep.fingerprint)) or not changes.spares(entry.path):
                continue
            places = {test: place for tests in sweep.defined.values() for test, place in tests.items()}
            rows = {
                name: {key: replace(result, reused=True) for key, result in row.items()}
                for name, row in sweep.rows.items()
                if not changes.affects(
                    places.get(name, Location(name, 0)), (at for r in row.values() for at in r.ran)
                )
            }
            kept = [replace(sweep, rows=rows)]
            if changes.has_moved:
                kept = _format().validate_python(_moved(_format().dump_python(kept), changes))
            yield _with_all_points(kept[0], set(self._watched))


@cache
def _format() -> TypeAdapter[list[_Saved]]:
    return TypeAdapter(list[_Saved])


def _reads_unseen(entry: PytestEntry) -> bool:
    """Whether a script's commands may read a file in a shell or a program, where the probe is not."""
    if not isinstance(entry, ScriptEntry):
        return False
    line, prepare = entry.script.line, re.split(r"&&|;|\n", (entry.script.prepare or "").replace("\\\n", ""))
    is_python = not line.program[0].startswith("--no") if line.launcher else line.program[0] == "python"
    return not (is_python and all(_SEEN_COMMAND.fullmatch(each.strip()) for each in prepare if each.strip()))


def _with_all_points(sweep: _Saved, watched: set[Location]) -> _Saved:
    """Drops the rows that may have run a function which is watched now, and was not then."""
    new = watched.difference(sweep.watched)
    # Line 0 stands for a module's own statements. Ranks do not tell of every function that they ran.
    at_import = any(not place.line for place in new)

    def may_have_run(result: RunResult) -> bool:
        return at_import or bool(new and result.ranks) or not new.isdisjoint(result.ran)

    rows = sweep.rows.items()
    return replace(sweep, rows={name: row for name, row in rows if not any(map(may_have_run, row.values()))})


def _own_stamps() -> list[str]:
    """Stamps ranksweep's own source, so that another release, or an edit of this one, starts afresh."""
    folders = (Path(__file__).parents[3] / name for name in ("probe", "run"))
    return sorted(stamp(file) for folder in folders for file in folder.rglob("*.py"))


def _moved(value: Any, changes: Invalidation) -> Any:
    if isinstance(value, dict) and value.keys() == {"path", "line"}:
        return {**value, "line": changes.moved(value["path"], value["line"])}
    if isinstance(value, Mapping):
        return {key: _moved(each, changes) for key, each in value.items()}
    return [_moved(each, changes) for each in value] if isinstance(value, tuple | list) else value


def _by_file(grid: Grid, counts: Sequence[int], unusual: set[str]) -> dict[str, _Saved]:
    """Keeps only the files that loaded on every topology, or were skipped on every one."""
    sweeps: dict[str, _Saved] = defaultdict(_Saved)
    for topology, run in grid.runs.items():
        for test, place in (*run.defined.items(), *run.unselected.items()):
            sweeps[entry_id(test)].defined.setdefault(str(topology), {})[test] = place
    whole = {path for run in grid.runs.values() for path in run.files}
    for name in (*grid.defined, *(whole - sweeps.keys())):
        row = grid.row(name)
        if not {name, entry_id(name)} & unusual and _is_reusable(row, counts):
            sweeps[entry_id(name)].rows[name] = {str(topology): result for topology, result in row.items()}
    return {
        path: sweep
        for path, sweep in sweeps.items()
        if sweep.rows and (path not in whole or len(sweep.rows.get(path, ())) == len(grid.runs))
    }


def _is_reusable(row: Row, counts: Sequence[int]) -> bool:
    """What may be the host's fault is run each time, and so is a test that passes nowhere."""
    if any(each.reused or each.gap or any(c.lacking for c in each.capabilities) for each in row.values()):
        return False
    passes = passing(row)

    def is_reusable(topology: Topology, result: RunResult) -> bool:
        failure = result.failure if passes and result.status is Status.FAILED else None
        if failure and (topology.devices not in counts or topology < passes[0]):  # it is no finding
            return True
        # Ranks may be killed before they say what they ran, and a line that a message names may have moved.
        return bool(failure and not result.ranks and not failure.ranks and ".py" not in failure.message)

    return all(is_reusable(topology, result) for topology, result in row.items() if result.status.is_failure)
