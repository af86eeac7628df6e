"""Applies verified fixes to the working tree."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from bot.analysis.patch import LineChange, line_changes, lines_of
from bot.model import Finding, Fix


class _Refused(Exception):
    pass


@dataclass(frozen=True)
class FixOutcome:
    finding: Finding
    fix: Fix
    # Why the fix was not applied. Empty if it was.
    refusal: str = ""


def apply_fixes(root: Path, findings: Iterable[Finding]) -> list[FixOutcome]:
    """Applies each verified fix whole or not at all, and says what became of every fix."""
    root = root.resolve()
    files: dict[str, list[bytes]] = {}
    accepted: set[LineChange] = set()
    outcomes = []
    for finding, fix in ((each, each.fix) for each in findings if each.fix):
        try:
            if not fix.verified:
                raise _Refused("it is unverified")
            for part in line_changes(fix.diff, with_context=True):
                files[part.path] = files.get(part.path) or _read(root, part.path)
                if tuple(files[part.path][part.start - 1 :][: len(part.old)]) != part.old:
                    raise _Refused(f"{part.path} has changed since it was checked")
            # Two fixes may add the same import.
            changes = set(line_changes(fix.diff)) - accepted
            if any(_clash(change, other) for change in changes for other in accepted):
                raise _Refused("another fix changes the same lines; check again")
            accepted |= changes
            outcomes.append(FixOutcome(finding, fix))
        except _Refused as refusal:
            outcomes.append(FixOutcome(finding, fix, str(refusal)))
    try:
        _write(root, {each.path: _patched(files[each.path], each.path, accepted) for each in accepted})
    except OSError as error:
        why = f"the files could not be written: {error.strerror}"
        return [FixOutcome(each.finding, each.fix, each.refusal or why) for each in outcomes]
    return outcomes


def _read(root: Path, path: str) -> list[bytes]:
    file = root / path
    if file.resolve() != file or not file.is_relative_to(root):
        raise _Refused(f"{path} is behind a symbolic link, or outside the repository")
    if file.exists() and not os.access(file, os.W_OK):
        raise _Refused(f"{path} is read-only")
    try:
        return lines_of(file.read_bytes())
    except OSError as error:
        raise _Refused(f"{path}: {error.strerror}") from None


def _clash(a: LineChange, b: LineChange) -> bool:
    return a.path == b.path and a.start < b.start + len(b.old) and b.start < a.start + len(a.old)


def _patched(lines: Sequence[bytes], path: str, changes: Iterable[LineChange]) -> bytes:
    result = list(lines)
    for change in sorted((each for each in changes if each.path == path), reverse=True):
        result[change.start - 1 : change.start - 1 + len(change.old)] = change.new
    return b"".join(result)


def _write(root: Path, contents: dict[str, bytes]) -> None:
    """Writes all files under temporary names first, and only then moves them into place."""
    with ExitStack() as leftovers:
        ready = {}
        for path, content in contents.items():
            handle, name = tempfile.mkstemp(prefix=".ranksweep-", dir=(root / path).parent)
            leftovers.callback(Path(name).unlink, missing_ok=True)
            with open(handle, "wb") as file:
                file.write(content)
            shutil.copymode(root / path, name)
            with suppress(PermissionError):
                os.chown(name, (root / path).stat().st_uid, (root / path).stat().st_gid)
            ready[name] = root / path
        for name, destination in ready.items():
            os.replace(name, destination)
