"""Where in a pull request's diff a fix can be suggested, if anywhere."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, pairwise

from bot.analysis.patch import Hunk, read_diff, read_hunks
from bot.render.words import printable

MAX_DIFF_CHARS = 8000
MAX_LINES = 60


@dataclass(frozen=True)
class LineReplacement:
    """New text for the lines from `start` up to `stop`."""

    start: int
    stop: int
    text: tuple[str, ...]

    @property
    def lines(self) -> range:
        return range(self.start, self.stop)


@dataclass(frozen=True)
class SuggestedEdit:
    path: str
    replacement: LineReplacement


def place(diff: str, patches: Mapping[str, str]) -> SuggestedEdit | None:
    """Turns a fix into one suggestion, or None: applying only a part of it could break the code.

    `patches` are GitHub's, by path. They hold the head's real lines, which the diff is checked against.
    """
    with suppress(ValueError):
        path, hunks = read_diff(diff) if len(diff) <= MAX_DIFF_CHARS else ("", [])
        edits = [edit for hunk in hunks for edit in _edits(hunk)]
        shown = [hunk.new for hunk in read_hunks(patches.get(path, ""))]
        if edits and all(_agree(hunk.old, lines) for hunk in hunks for lines in shown):
            joined = (_joined(edits, lines) for lines in shown)
            return next((SuggestedEdit(path, each) for each in joined if each and _is_plain(each)), None)
    return None


def _edits(hunk: Hunk) -> Iterator[LineReplacement]:
    number = hunk.old_start
    for kept, group in groupby(hunk.lines, lambda line: line[0] == " "):
        lines = list(group)
        start, number = number, number + sum(sign != "+" for sign, _ in lines)
        if not kept:
            yield LineReplacement(start, number, tuple(text for sign, text in lines if sign == "+"))


def _agree(claimed: Mapping[int, str], real: Mapping[int, str]) -> bool:
    return all(real.get(number, text) == text for number, text in claimed.items())


def _joined(edits: Sequence[LineReplacement], real: Mapping[int, str]) -> LineReplacement | None:
    """The edits and the lines between them, if one hunk of the pull request holds them all."""
    start, stop = edits[0].start, edits[-1].stop
    if start == stop:
        # A comment needs a line, so an insertion repeats its neighbour.
        start, stop = (start - 1, stop) if start - 1 in real else (start, stop + 1)
    in_order = all(first.stop <= second.start for first, second in pairwise(edits))
    if not (in_order and stop - start <= MAX_LINES and start in real and stop - 1 in real):
        return None
    text, number = list[str](), start
    for edit in edits:
        text += [*(real[kept] for kept in range(number, edit.start)), *edit.text]
        number = edit.stop
    text += (real[kept] for kept in range(number, stop))
    # GitHub refuses to apply one that changes nothing.
    unchanged = text == [real[line] for line in range(start, stop)]
    return None if unchanged else LineReplacement(start, stop, tuple(text))


def _is_plain(replacement: LineReplacement) -> bool:
    """Whether the text will apply just as it is shown. One empty line could be taken for a deletion."""
    text = "\n".join(replacement.text)
    return printable(text) == text and len(text) <= MAX_DIFF_CHARS and replacement.text != ("",)
