"""The slash commands, and the rules for accepting one. Nothing here does I/O.

GitHub does not say which commit a comment is about, and the author may push while it is being typed. So each
command has a check that the head is the commit that its writer meant.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bot.github.events import Cause
from bot.github.repository import Pull
from bot.github.slash_commands import COMMAND_PREFIX, SlashCommand
from bot.render.markdown import code
from bot.service.queue import StoredEvent

# GitHub gives a comment's time in whole seconds.
_ROUNDING = 1


@dataclass(frozen=True)
class CommentTiming:
    head: str
    # The events that named a head commit, oldest first.
    head_events: Sequence[StoredEvent]
    written_at: float
    # Seconds that a commit must have been the head before we assume that the commenter saw it.
    settled: float


# Returns why the head may not be the commit that was meant, as Markdown that follows "because".
HeadCheck = Callable[[CommentTiming], str | None]

_PUSHED = "the head commit was pushed just before the comment, or after it"


def _if_pushed_since(when: CommentTiming) -> str | None:
    since = _head_since(when)
    return _PUSHED if since and since > when.written_at + _ROUNDING else None


def _unless_settled(when: CommentTiming) -> str | None:
    """Accepts only a head that was known well before the comment, so a late or lost webhook refuses."""
    since = _head_since(when)
    if since is None:
        return "the service cannot tell which commit was the head when the comment was written"
    return _PUSHED if since + when.settled > when.written_at else None


def _head_since(when: CommentTiming) -> float | None:
    """When the current head became the head. None if the newest event names another commit."""
    since = None
    for stored in when.head_events:
        if stored.event.head != when.head:
            since = None
        elif since is None or stored.event.cause is Cause.PUSHED:
            since = stored.at
    return since


@dataclass(frozen=True)
class CommandSpec:
    # The event that the command queues. None for `help`.
    cause: Cause | None
    effect: str
    refuse: HeadCheck = lambda _: None


COMMANDS = {
    "rerun": CommandSpec(Cause.RERUN, "Reviews the head commit again on CPU. It approves nothing"),
    "approve": CommandSpec(Cause.APPROVE, "Lets one commit's tests run, whoever wrote it", _unless_settled),
    "gpu": CommandSpec(Cause.GPU, "Approves one commit for the GPU runners, and queues it", _unless_settled),
    "cancel": CommandSpec(Cause.CANCEL, "Stops what waits or runs, on CPU and on GPUs", _if_pushed_since),
    "help": CommandSpec(None, "Shows this list"),
}


def usage() -> str:
    rows = (
        f"| `{COMMAND_PREFIX} {name}{' [COMMIT]' if command.cause else ''}` | {command.effect} |"
        for name, command in COMMANDS.items()
    )
    return "\n".join(["| Command, on a line of its own | Effect |", "| --- | --- |", *rows])


def why_command_refused(command: SlashCommand, pull: Pull, when: CommentTiming) -> str | None:
    """Why the command cannot run and what to type instead, as Markdown that follows "because"."""
    spec = COMMANDS.get(command.name)
    if spec is None:
        return f"{code(command.name)} is not a command.\n\n{usage()}"
    if spec.cause is None:
        return None
    if not pull.is_open:
        return "the pull request is closed."
    if command.argument and not re.fullmatch(r"[0-9a-f]{7,64}", command.argument):
        why: str | None = f"only a commit may follow the command, not {code(command.argument)}"
    elif not pull.head.startswith(command.argument):
        why = f"{code(command.argument)} is not the head commit"
    else:
        # A short hash is not enough: an author can make a second commit that shares it.
        why = None if command.argument == pull.head else spec.refuse(when)
    retry = f"{COMMAND_PREFIX} {command.name} {pull.head}"
    return why and f"{why}. If you mean {pull.head}, comment:\n\n```\n{retry}\n```"
