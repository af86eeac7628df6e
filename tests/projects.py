"""Pieces of small projects. Those that need no framework read their count as a child process would."""

COUNT = """
    import os

    def count():
        return int(os.environ["XLA_FLAGS"].rpartition("=")[2])
"""

LOSSY = """
    def share(items, rank, world_size):
        each = len(items) // world_size
        return items[rank * each : (rank + 1) * each]
"""

GUARDED = """
    def share(items, rank, world_size):
        assert len(items) % world_size == 0
        each = len(items) // world_size
        return items[rank * each : (rank + 1) * each]
"""

SHARE_TEST = """
    from shares import share

    def test_share():
        assert share([1, 2, 3, 4], 0, 2) == [1, 2]
"""


def failing_above(most, name="test_it"):
    return f"from devices import count\n\ndef {name}():\n    assert count() <= {most}\n"


def edited(text, edits):
    for old, new in edits.items():
        text = text.replace(old, new)
    return text


def outcomes(report):
    return {test.id.partition("::")[2]: test.outcomes for test in report.tests}


def review(repo, base, change, *args, counts="1,4", **env):
    """Reviews a pull request to a project that has `devices.py`."""
    repo.commit({"devices.py": COUNT, **base})
    repo.git("switch", "-qc", "change")
    repo.commit(change)
    return repo.report("--counts", counts, *args, **env)


def places(report):
    return [(each.level, str(each.location)) for each in report.findings]
