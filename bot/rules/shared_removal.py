"""Rule: every rank tests whether a folder exists, and then removes it."""

import re
from collections.abc import Iterator, Sequence

from bot.model import Kind
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.ranks.reach import is_run_by_all, others_get_to

_LOOKS = ("exists", "isdir", "is_dir")
_OF_ONE_PROCESS = re.compile(r"rank|pid|uuid|temp|tmp|process_index|gpu|device", re.IGNORECASE)
_MESSAGE = (
    "Every rank removes this folder. One fails when another has removed a file first, and a slow one removes "
    "what the others have written since. Leave it to one rank, with a barrier after."
)


def shared_removal(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    calls = trace.find(_removes_after_a_look, Op.CALL)
    # Whoever starts the ranks is alone until then.
    if not calls or not is_run_by_all(trace) or trace.find(_starts_ranks, Op.CALL):
        return
    for call in calls:
        if others_get_to(trace, call) and not _may_be_its_own(program, call):
            title = "ranks may race to remove one folder"
            yield StaticEvidence(Kind.FAILS_AT_SCALE, call.location, _MESSAGE, title=title)
            return


def _removes_after_a_look(call: Term) -> bool:
    """With no look beforehand it would fail in every run, so it is likely not run by all."""
    is_strict = call.dotted == "shutil.rmtree" and len(call.parts) == 1
    return is_strict and any(part.is_call(*_LOOKS) for part in call.site.tested)


def _starts_ranks(call: Term) -> bool:
    return call.name in ("spawn", "start_processes", "Process", "launch")


def _may_be_its_own(program: Program, call: Term) -> bool:
    """Goes by the source of the path's parts, since a term does not keep what an f-string holds."""
    parts = (part for each in call.args for part in walk(each))
    places = {part.location for part in parts if part.op is not Op.UNKNOWN or not part.name}
    return any(_OF_ONE_PROCESS.search(program.codebase.line(at.path, at.line)) for at in places)
