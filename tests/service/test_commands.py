import pytest

from bot.github.events import Cause, PullEvent, Repository
from bot.github.repository import Pull
from bot.github.slash_commands import SlashCommand
from bot.service.commands import CommentTiming, why_command_refused
from bot.service.queue import StoredEvent

READ, OTHER = "a" * 40, "a" * 7 + "b" * 33
REPOSITORY = Repository(id=1, name="a/b", installation=1)


def judge(words, *pushes, head=READ, state="open"):
    """Each push is a commit and when it arrived. The comment is written at 1000."""
    events = [
        StoredEvent(PullEvent(cause=Cause.PUSHED, repository=REPOSITORY, head=sha), at) for sha, at in pushes
    ]
    name, _, argument = words.partition(" ")
    pull = Pull.model_construct(head=head, state=state)
    return why_command_refused(
        SlashCommand(name=name, argument=argument), pull, CommentTiming(head, events, 1000, settled=60)
    )


@pytest.mark.parametrize("words", ["approve", "gpu", "approve aaaaaaa"])
@pytest.mark.parametrize(
    "pushes",
    [
        pytest.param([(READ, 1), (OTHER, 1001)], id="after the comment"),
        pytest.param([(READ, 1), (OTHER, 950)], id="while it was typed"),
        pytest.param([(READ, 1)], id="its delivery is late"),
        pytest.param([(OTHER, 1), (READ, 2)], id="pushed back, and that delivery is late"),
        pytest.param([(OTHER, 1), (READ, 2), (OTHER, 999)], id="pushed back"),
        pytest.param([(OTHER, 1), (OTHER, 999)], id="pushed back, and the one between is late"),
        pytest.param([], id="nothing is known"),
    ],
)
def test_push_that_races_the_comment_never_gets_the_approval(words, pushes):
    assert f"/ranksweep {words.split()[0]} {OTHER}\n" in judge(words, *pushes, head=OTHER)


@pytest.mark.parametrize("words", ["approve", "gpu aaaaaaa", "cancel", "rerun"])
def test_head_that_has_stood_needs_no_naming(words):
    assert judge(words, (OTHER, 1), (READ, 900)) is None


def test_full_name_binds_by_itself():
    assert judge(f"approve {READ}", (READ, 1001)) is None
    assert "is not the head commit" in judge(f"approve {READ}", (OTHER, 1), head=OTHER)


def test_late_cancel_does_not_stop_a_newer_commit():
    assert judge("cancel", (READ, 999)) is None
    assert "was pushed" in judge("cancel", (READ, 1100))


def test_command_that_cannot_run_says_why():
    assert "not `if it passes`" in judge("approve if it passes", (READ, 1))
    assert "`aprove` is not a command" in judge("aprove")
    assert "closed" in judge("rerun", state="closed")
    assert judge("help", state="closed") is None
