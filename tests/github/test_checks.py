import pytest

from bot.github.checks import Annotation, CheckResult, Conclusion, complete_check, open_check
from bot.github.transport import GitHubUnavailable


def result(annotations=0):
    marks = [
        Annotation(path="a.py", start_line=n, end_line=n, annotation_level="failure", title="t", message="m")
        for n in range(1, annotations + 1)
    ]
    return CheckResult(conclusion=Conclusion.FAILURE, title="Title", summary="Summary", annotations=marks)


async def test_lost_reply_does_not_open_a_second_run(github, client, pull):
    github.spoil("create_check", status=None, applied=True)
    with pytest.raises(GitHubUnavailable):
        await open_check(client, pull.number, pull.head, "key", "ranksweep")
    other = await open_check(client, pull.number, pull.head, "another key", "ranksweep")

    found = await open_check(client, pull.number, pull.head, "key", "ranksweep")

    assert [(run.id, run.status) for run in pull.checks] == [(found, "queued"), (other, "queued")]


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("batch", [0, 1, 2])
async def test_each_annotation_arrives_once_whichever_batch_fails(github, client, pull, batch, applied):
    check = await open_check(client, pull.number, pull.head, "key", "ranksweep")
    github.spoil("update_check", skip=batch, applied=applied)
    with pytest.raises(GitHubUnavailable):
        await complete_check(client, check, result(120))

    await complete_check(client, check, result(120))

    (run,) = pull.checks
    assert [mark["start_line"] for mark in run.annotations] == list(range(1, 121))
    assert run.conclusion == "failure"


async def test_completed_run_keeps_its_conclusion(client, pull):
    check = await open_check(client, pull.number, pull.head, "key", "ranksweep")
    await complete_check(client, check, result())

    await complete_check(client, check, result().model_copy(update={"conclusion": Conclusion.CANCELLED}))

    assert pull.checks[0].conclusion == "failure"
