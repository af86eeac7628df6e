import pytest

from bot.github.slash_commands import MAX_CHARS, MAX_COMMANDS, find_commands
from bot.github.webhooks import parse_delivery


def said(comment):
    return [f"{command.name} {command.argument}".strip() for command in find_commands(comment)]


@pytest.mark.parametrize(
    "comment",
    [
        "/ranksweep gpu abc1234",
        "\ufeff\r\n\r\n  /RankSweep\tGPU\xa0 ABC1234  \r\n\r\n",
        "Looks good.\r\n/ranksweep gpu `abc1234`\r\nThanks!",
        "> /ranksweep cancel\n\n```\n/ranksweep rerun\n```\n/ranksweep gpu abc1234\n/ranksweep gpu abc1234",
    ],
)
def test_command_is_found_however_it_is_typed(comment):
    assert said(comment) == ["gpu abc1234"]


@pytest.mark.parametrize(
    "comment",
    [
        "> /ranksweep approve",
        "> They wrote\n/ranksweep approve",
        "~~~\n/ranksweep approve",
        "````\n```\n/ranksweep approve\n````",
        "    /ranksweep approve",
        "`/ranksweep approve`",
        "Type `this:\n/ranksweep approve\n`",
        "<!--\n\n/ranksweep approve\n\n-->",
        "<pre>\n\n/ranksweep approve\n</pre>",
        "- /ranksweep approve",
        "Do not /ranksweep approve",
        "/ranksweeper approve",
        "x" * (MAX_CHARS - 19) + "\n/ranksweep approve abc1234",
    ],
    ids=lambda comment: comment[:20],
)
def test_command_that_is_only_shown_is_none(comment):
    assert said(comment) == []


def test_several_commands_keep_their_order_up_to_a_limit():
    assert said("/ranksweep approve\n/ranksweep gpu\n/ranksweep") == ["approve", "gpu", "help"]
    assert len(said("".join(f"/ranksweep {number}\n" for number in range(99)))) == MAX_COMMANDS


def test_only_a_persons_new_comment_on_a_pull_request_counts(github, pull):
    comment = pull.say("/ranksweep rerun")
    pull.edit(comment, "/ranksweep approve")
    pull.say("/ranksweep rerun", by="other[bot]")
    pull.say("/ranksweep rerun")
    del github.webhooks.sent[-1].payload["issue"]["pull_request"]

    first, *rest = (parse_delivery(each.event, each.payload) for each in github.webhooks.sent[1:])

    assert (first.pulls, first.event.comment.id) == ({pull.number}, comment.id)
    assert rest == [None] * 3
