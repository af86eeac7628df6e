"""Selects by function among files that are only in memory, which spares each case a git repository."""

import textwrap
from pathlib import Path

from bot.analysis.codebase import BaseCodebase, Codebase, Unreadable
from bot.analysis.diff import ChangedFile
from bot.analysis.projects import Projects
from bot.policy import Policy
from bot.selection.outline import Outline
from bot.selection.select import select_changed


class _Files:
    links = frozenset()

    def read(self, path):
        if path not in self.paths:
            raise Unreadable("no such file")
        return textwrap.dedent(self.files[path]).encode()


class _Head(_Files, Codebase):
    pass


class _Base(_Files, BaseCodebase):
    pass


def _selected(before, after):
    head = _Head(Path(__file__).with_name("nowhere"))
    head.files = before | after
    head.paths = frozenset(head.files)
    base = _Base(head, "base", [ChangedFile(path, path if path in before else None) for path in after])
    base.files = before
    return head, select_changed(head, base, Policy()).entries


def running_files(before, after):
    return [entry.path for entry in _selected(before, after)[1]]


def running_tests(before, after):
    """The names of the test functions that a change from `before` to `after` runs. No file is deleted."""
    head, entries = _selected(before, after)
    return {
        key[-1]
        for entry in entries
        for key, nodes in Outline(
            head.tree(entry.path), head.shared(Projects).settings(entry.path)
        ).tests.items()
        if not any(nodes[0].lineno in lines for lines in entry.unaffected)
    }
