"""Rule: every rank tests whether a path exists, and then makes or removes it."""

import re
from collections.abc import Iterator, Sequence

from bot.model import Kind
from bot.probe.names import is_test_code
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.ranks.reach import is_run_by_all, others_get_to

_MAKES = ("os.makedirs", "os.mkdir", "shutil.copytree")
_REMOVES = ("os.remove", "os.unlink", "os.rmdir", "shutil.rmtree")
_PATH_METHODS = {"mkdir": _MAKES, "unlink": _REMOVES}
_LENIENT = {"exist_ok", "dirs_exist_ok", "ignore_errors", "missing_ok", "onerror"}
_OF_ONE_PROCESS = re.compile(r"rank|pid|uuid|temp|tmp|process_index|gpu|device", re.IGNORECASE)
_MESSAGE = (
    "Every rank gets here with the same path. Between one rank's look at it and this call another may have "
    "{done} it, and the slower one fails. {remedy}"
)


def shared_path(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    calls = [] if is_test_code(trace.path) else trace.find(_fails_if_done_twice, Op.CALL)
    # Whoever starts the ranks is alone until then.
    if not calls or not is_run_by_all(trace) or trace.find(_starts_ranks, Op.CALL):
        return
    for call in calls:
        if others_get_to(trace, call) and not _may_be_its_own(program, call):
            makes = call.dotted in _MAKES or call.name == "mkdir"
            remedy = (
                "Make it with `exist_ok=True`." if makes else "Leave it to one rank, with a barrier after."
            )
            message = _MESSAGE.format(done="made" if makes else "removed", remedy=remedy)
            yield StaticEvidence(
                Kind.FAILS_AT_SCALE, call.location, message, title="ranks may race for one path"
            )
            return


def _fails_if_done_twice(call: Term) -> bool:
    changes = call.dotted in (*_MAKES, *_REMOVES) or (call.name in _PATH_METHODS and call.value == "")
    is_lenient = any(each.value is not False for name, each in call.keywords.items() if name in _LENIENT)
    return changes and bool(call.args) and not is_lenient and call.args[-1].value is not True


def _starts_ranks(call: Term) -> bool:
    return call.name in ("spawn", "start_processes", "Process", "launch")


def _may_be_its_own(program: Program, call: Term) -> bool:
    """Goes by the source of the path's parts, since a term does not keep what an f-string holds."""
    places = {
        part.location
        for each in call.args
        for part in walk(each)
        if part.op is not Op.UNKNOWN or not part.name
    }
    return any(_OF_ONE_PROCESS.search(program.codebase.line(at.path, at.line)) for at in places)
