import pytest

from bot.model import Verdict
from bot.probe.channel import Channel
from bot.probe.project import Project
from bot.probe.protocol import Backend, Finished, Location, Outcome, Point, Raised, Reached
from bot.run.process import parse

FINISHED = Finished(
    "test_it.py::test_é",
    Outcome(
        status="failed",
        raised=Raised("E", "a\nb", (Location("a.py", 1),)),
        backends=(Backend("jax", "cpu", 4),),
    ),
)


@pytest.fixture
def line(tmp_path):
    (file := tmp_path / "messages").touch()
    Channel(str(file), Project(str(tmp_path))).send(FINISHED)
    (sent,) = file.read_bytes().splitlines()
    return sent


def test_a_message_arrives_as_it_was_sent(line):
    assert parse(line) == FINISHED


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"backends"', b'"backend"'),
        (b'"line": 1', b'"line": 1, "column": 2'),
        (b'"count": 4', b'"count": "many"'),
        (b'"jax"', b'"another"'),
        (b'"failed"', b'"fine"'),
        (b"Finished", b"Done"),
        (b"}}", b""),
    ],
)
def test_an_unknown_message_field_or_value_is_refused(line, old, new):
    assert old in line
    assert parse(line.replace(old, new)) is None


def test_a_refused_message_is_a_gap(repo):
    test = """
        import os

        def test_it():
            with open(os.path.dirname(os.environ["RANKSWEEP_JOB"]) + "/messages", "a") as messages:
                print('Loading {"path": "a.py", "devices": 1}', file=messages)
    """
    repo.write({"test_it.py": test})
    report = repo.report("--counts", "1")
    assert (report.verdict, report.unchecked[0].why) == (
        Verdict.COULD_NOT_CHECK,
        "the probe's messages were garbled",
    )


def test_only_a_plain_word_is_taken_for_the_name_of_an_axis():
    axes = (("../model", 1), ("", 1), ("x" * 41, 1), ("data", 1))
    reached = Reached(Point(Location("a.py", 1), 0), 0, 0, axes=axes)
    assert reached.axis_names == ["data"]
