"""Recalls the outcomes that a change cannot have touched, and remembers new ones."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from bot.analysis.cache import Folder, digest
from bot.analysis.codebase import Codebase
from bot.model import Frozen, Location, Status
from bot.policy import Policy
from bot.probe.job import is_selected
from bot.run.cache.footing import Drift, Footing
from bot.run.cache.tree import Tree, stamp
from bot.run.plan import file_job
from bot.run.results import Grid, Result, Row, Run, file_of
from bot.run.usage import Usage
from bot.selection.entries import PytestEntry

# A push reruns some of a file's tests, and the others' results stay with the sweep that gave them.
SWEEPS_KEPT = 8
_OF_THE_SHELL = re.compile(
    r"_|(OLD)?PWD|SHLVL|TMPDIR|LINES|COLUMNS|(TERM|SSH|RANKSWEEP)_.*|PYTEST_CURRENT_TEST"
)


class _Sweep(Frozen):
    """Of one test file."""

    footing: str
    # By count, all of its tests, whether they were selected or not.
    defined: dict[int, dict[str, Location]]
    # By test id, or by path if the file was skipped whole.
    rows: dict[str, Row]


@dataclass(frozen=True)
class Recalled:
    grid: Grid
    # The files that have tests left to run.
    due: list[PytestEntry]


class Outcomes:
    def __init__(self, folder: Folder, codebase: Codebase, python: Path, policy: Policy) -> None:
        self._folder, self._codebase, self._policy = folder, codebase, policy
        self._tree = Tree(codebase)
        self._drift = cache(self._read_drift)
        settings = policy.model_dump_json(
            include={"counts", "probe_counts", "env", "pytest_args", "gpu_packages", "test_timeout"}
        )
        env = sorted(item for item in os.environ.items() if not _OF_THE_SHELL.fullmatch(item[0]))
        self._setting = digest(json.dumps([str(python), settings, env, _own_stamps()]).encode())

    def recall(self, targets: Sequence[PytestEntry], counts: Sequence[int]) -> Recalled:
        grid, due = Grid({count: Run() for count in counts}), []
        # Before any test runs, to see afterwards whether the tree was edited meanwhile.
        self._before = self._tree.files
        for target in targets:
            sweeps = list(self._valid(target))
            rows = {name: row for sweep in reversed(sweeps) for name, row in sweep.rows.items()}
            is_whole = target.path in rows or bool(sweeps and sweeps[0].defined)
            for count, run in grid.runs.items():
                if target.path in rows:
                    run.files[target.path] = rows[target.path][count]
                for test, place in sweeps[0].defined.get(count, {}).items() if sweeps else ():
                    if is_selected(test, place.path, place.line, file_job(target)):
                        run.defined[test] = place
                        run.tests.update({test: rows[test][count]} if count in rows.get(test, ()) else {})
                        is_whole &= test in run.tests
            due += [] if is_whole else [target]
        return Recalled(grid, due)

    def remember(self, grid: Grid, targets: Sequence[PytestEntry], unsure: set[str]) -> None:
        """`unsure` holds the tests and files whose results would not be enough to rerun them by."""
        if not targets or Tree(Codebase(self._codebase.root)).files != self._before:
            return
        sweeps = _by_file(grid, self._policy.counts, unsure)
        company: dict[frozenset[Usage], list[PytestEntry]] = defaultdict(list)
        for target in targets:
            each = (usage for run in grid.runs.values() for usage in run.usages.get(target.path, ()))
            company[frozenset(each)].append(target)
        for usages, files in company.items():
            usage = Usage.of_all(usages)
            if not usage.packages:  # no process got to its end
                continue
            footing = Footing.of(usage, [file.path for file in files], self._tree, self._folder)
            key = self._folder.keep(footing.model_dump_json().encode())
            for target in (file for file in files if file.path in sweeps):
                kept = [sweeps[target.path].model_copy(update={"footing": key}), *self._saved(target)]
                self._folder.write(self._key(target), _sweeps().dump_json(kept[:SWEEPS_KEPT]))
        self._folder.prune()

    def forget_failures(self, grid: Grid, targets: Sequence[PytestEntry], confirmed: Set[str]) -> None:
        """A failure is kept only for as long as each review sees it again."""
        rows = ((test, grid.row(test)) for test in grid.defined.keys() - confirmed)
        doubted = {test for test, row in rows if _failures(row, self._policy.counts)}
        files = set(map(file_of, doubted))
        for target in (target for target in targets if target.path in files):
            saved = self._saved(target)
            for sweep in saved:
                for test in doubted & sweep.rows.keys():
                    del sweep.rows[test]
            self._folder.write(self._key(target), _sweeps().dump_json(saved))

    def _key(self, target: PytestEntry) -> str:
        return f"{self._setting} {target.project} {target.path}"

    def _saved(self, target: PytestEntry) -> list[_Sweep]:
        with suppress(ValidationError):
            return _sweeps().validate_json(saved) if (saved := self._folder.read(self._key(target))) else []
        return []

    def _read_drift(self, key: str) -> Drift | None:
        with suppress(ValidationError):
            return Drift(Footing.model_validate_json(self._folder.read(key) or ""), self._tree, self._folder)
        return None

    def _valid(self, target: PytestEntry) -> Iterator[_Sweep]:
        """Newest first, each with today's lines and only the rows that still hold."""
        for sweep in self._saved(target):
            if not (drift := self._drift(sweep.footing)) or not drift.spares(target.path):
                continue
            places = {test: place for tests in sweep.defined.values() for test, place in tests.items()}
            rows = {
                name: {count: result.model_copy(update={"reused": True}) for count, result in row.items()}
                for name, row in sweep.rows.items()
                if not drift.affects(
                    places.get(name, Location(path=name, line=0)),
                    (place for result in row.values() for place in result.ran),
                )
            }
            sweep = sweep.model_copy(update={"rows": rows})
            yield _Sweep.model_validate(_moved(sweep.model_dump(), drift)) if drift.has_moved else sweep


@cache
def _sweeps() -> TypeAdapter[list[_Sweep]]:
    return TypeAdapter(list[_Sweep])


def _own_stamps() -> list[str]:
    """Another release, or an edit of this one, starts afresh."""
    folders = (Path(__file__).parents[2] / name for name in ("probe", "run"))
    return sorted(stamp(file) for folder in folders for file in folder.rglob("*.py"))


def _moved(value: Any, drift: Drift) -> Any:
    if isinstance(value, dict) and value.keys() == Location.model_fields.keys():
        return {**value, "line": drift.moved(value["path"], value["line"])}
    if isinstance(value, Mapping):
        return {key: _moved(each, drift) for key, each in value.items()}
    return [_moved(each, drift) for each in value] if isinstance(value, tuple) else value


def _by_file(grid: Grid, counts: Sequence[int], unsure: set[str]) -> dict[str, _Sweep]:
    """Only the files that loaded at every count, or were skipped at every count."""
    sweeps: dict[str, _Sweep] = defaultdict(lambda: _Sweep(footing="", defined={}, rows={}))
    for count, run in grid.runs.items():
        for test, place in (*run.defined.items(), *run.passed_over.items()):
            sweeps[file_of(test)].defined.setdefault(count, {})[test] = place
    whole = {path for run in grid.runs.values() for path in run.files}
    for name in (*grid.defined, *(whole - sweeps.keys())):
        row = grid.row(name)
        if not {name, file_of(name)} & unsure and _is_settled(row, counts):
            sweeps[file_of(name)].rows[name] = row
    return {
        path: sweep
        for path, sweep in sweeps.items()
        if sweep.rows and (path not in whole or len(sweep.rows.get(path, ())) == len(grid.runs))
    }


def _is_settled(row: Row, counts: Sequence[int]) -> bool:
    """What may be the host's fault is run each time, and so is a test that passes at no count."""
    if any(result.reused or result.gap for result in row.values()):
        return False
    passes = any(result.status is Status.PASSED for result in row.values())
    return all(passes and _can_be_retold(result) for result in _failures(row, counts))


def _failures(row: Row, counts: Sequence[int]) -> list[Result]:
    """Less those that are no finding: at a probe count, and below the first count that passes."""
    lowest = min((count for count, result in row.items() if result.status is Status.PASSED), default=None)

    def is_expected(count: int) -> bool:
        return (
            row[count].status is Status.FAILED
            and lowest is not None
            and (count not in counts or count < lowest)
        )

    return [result for count, result in row.items() if result.status.is_failure and not is_expected(count)]


def _can_be_retold(result: Result) -> bool:
    """Ranks may be killed before they say what they ran, and a line that a message names may have moved."""
    failure = result.failure if result.status is Status.FAILED else None
    return bool(failure and not result.ranks and not failure.ranks and ".py" not in failure.message)
