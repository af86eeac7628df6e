"""Where the base passes, the finding is on the changed line that broke the test."""

import subprocess

import pytest

from bot.model import Level
from tests.conftest import Repo
from tests.projects import COUNT, places, review

LIBRARY = """
    from devices import count

    NAME = "old"


    def fits(size):
        return size % count() == 0


    def first():
        label = "first"
        return fits(8)


    def second():
        return fits(16)


    def greeting():
        return "hello"
"""
TESTS = """
    import library

    def test_first():
        assert library.first()

    def test_first_again():
        assert library.first() is True

    def test_second():
        assert library.second()

    def test_both():
        assert library.first() and library.second()
"""


def edited(*pairs, text=LIBRARY):
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.fixture
def repo(repo):
    repo.searches = True
    return repo


def applied(repo, finding):
    subprocess.run(["git", "apply"], input=finding.fix.diff.encode(), cwd=repo.root, check=True)
    return repo.git("diff", "-U0").splitlines()[5:]


def test_each_culprit_among_harmless_hunks_is_one_finding_with_a_verified_reversal(repo):
    change = edited(("old", "new"), ('"first"', '"1st"'), ("(8)", "(6)"), ("(16)", "(10)"), ("hello", "hi"))
    report = review(repo, {"library.py": LIBRARY, "test_it.py": TESTS}, {"library.py": change})
    assert places(report) == [(Level.ERROR, "library.py:12"), (Level.ERROR, "library.py:16")]
    assert [sorted(test[17:] for test in each.tests) for each in report.findings] == [
        ["both", "first", "first_again"],
        ["both", "second"],
    ]
    assert all(each.fix.verified for each in report.findings)
    for finding in report.findings:
        repo.git("checkout", ".")
        assert "+    return fits(8)" in applied(repo, finding) or finding.line == 16
        assert "1st" in (repo.root / "library.py").read_text()
    assert "+    return fits(16)" in repo.git("diff")


@pytest.mark.slow
def test_tests_that_one_rewritten_function_breaks_alike_are_one_finding(repo):
    old = """
        from devices import count

        def axis_of(shape):
            for axis, size in enumerate(shape):
                if size % count() == 0:
                    return axis

        def shard(shape):
            if shape[axis_of(shape)] % count():
                raise RuntimeError("it does not fit")
    """
    start, end = old.index("for axis"), old.index("\n\n        def shard")
    lines = "axis = shape.index(max(shape))", "if shape[axis] < count():", "    return 0", "return axis"
    new = old[:start] + "\n            ".join(lines) + old[end:]
    tests = "from library import shard\ndef test_a(): shard((8, 66))\ndef test_b(): shard((16, 66))"
    (found,) = review(repo, {"library.py": old, "test_it.py": tests}, {"library.py": new}).findings
    assert (found.path, found.line, len(found.tests)) == ("library.py", 4, 2)


@pytest.mark.slow
def test_a_hunk_that_only_has_to_go_with_the_culprit_is_no_finding(repo):
    signature = (
        "def fits(size):\n        return size %",
        "def fits(size, halves):\n        return size // halves %",
    )
    change = edited(signature, ("fits(8)", "fits(8, 4)"), ("fits(16)", "fits(16, 1)"))
    (found,) = review(repo, {"library.py": LIBRARY, "test_it.py": TESTS}, {"library.py": change}).findings
    assert (found.path, found.fix.verified) == ("library.py", True)


@pytest.mark.slow
def test_a_new_test_that_needs_an_added_function_is_bisected_with_it(repo):
    change = edited(("fits(16)", "fits(2)")) + "\n    def third():\n        return second()\n"
    test = "import library\n\ndef test_third():\n    assert library.third()\n"
    (found,) = review(repo, {"library.py": LIBRARY}, {"library.py": change, "test_it.py": test}).findings
    assert (found.path, found.source.strip(), found.fix.verified) == ("library.py", "return fits(2)", True)


@pytest.mark.slow
def test_a_new_test_that_needs_the_causing_line_joins_the_finding_of_an_old_one(repo):
    library = "from devices import count\n\ndef pick(at):\n    return [1, 1][at]\n\n"
    library += "def run():\n    return pick(0)\n"
    old = "import library\n\ndef test_old():\n    assert library.run()\n"
    change = {
        "library.py": library.replace(
            "run():\n    return pick(0)", "run(a=0):\n    return pick(a + count())"
        ),
        "test_it.py": f"{old}\ndef test_new():\n    assert library.run(a=-1)\n",
    }
    (found,) = review(repo, {"library.py": library, "test_it.py": old}, change).findings
    assert (found.line, len(found.tests), "is taken back" in found.message) == (7, 2, True)


def test_a_new_test_that_the_old_library_passes_is_not_edited(repo):
    library = "from devices import count\n\ndef split(rows):\n    return rows\n"
    refusal = "    if rows % count():\n        raise ValueError(f'{rows} is not divisible by {count()}')\n"
    test = "from library import split\n\ndef test_it():\n    assert split(rows=2)\n"
    change = {"library.py": library.replace("    return", f"{refusal}    return"), "test_it.py": test}
    (found,) = review(repo, {"library.py": library}, change).findings
    assert (found.path, found.fix.verified) == ("library.py", True)
    assert "test_it.py" not in found.fix.diff


def test_a_stricter_assertion_is_not_taken_back(repo):
    test = "from devices import count\n\ndef test_it():\n    assert count() <= 8\n"
    report = review(repo, {"test_it.py": test}, {"test_it.py": test.replace("8", "2")})
    assert (places(report), report.findings[0].fix) == ([(Level.ERROR, "test_it.py:4")], None)


@pytest.mark.parametrize("start", [pytest.param(b"", marks=pytest.mark.slow), b"\xef\xbb\xbf"])
def test_a_config_file_selects_the_test_that_reads_it_and_has_the_finding(repo, start):
    config = start + b"name: a\r\nwidth: 2\r\nbatch: 8\r\nseed: 1"
    test = """
        from devices import count

        def test_it():
            lines = open("configs/train.yml", encoding="utf-8-sig").read().splitlines()
            assert int(dict(line.split(": ") for line in lines)["batch"]) % count() == 0
    """
    change = config.replace(b"2", b"3").replace(b"8", b"2").replace(b"1", b"5")
    report = review(repo, {"configs/train.yml": config, "test_it.py": test}, {"configs/train.yml": change})
    assert places(report) == [(Level.ERROR, "configs/train.yml:3")]
    applied(repo, report.findings[0])
    assert (
        (repo.root / "configs/train.yml").read_bytes().startswith(start + b"name: a\r\nwidth: 3\r\nbatch: ")
    )


@pytest.mark.slow
def test_a_script_that_a_test_starts_by_path_is_selected_and_placed_without_a_search(repo):
    repo.searches = False
    script = "import sys\nsys.path.append('.')\nfrom devices import count\nassert 8 % count() == 0\n"
    test = """
        import subprocess, sys

        def test_it():
            subprocess.run([sys.executable, "tools/train.py"], check=True)
    """
    report = review(
        repo, {"tools/train.py": script, "test_it.py": test}, {"tools/train.py": script.replace("8", "2")}
    )
    assert (places(report), report.unchecked) == ([(Level.ERROR, "tools/train.py:4")], ())


LIMIT_TEST = """
    import sys
    sys.path.append("vendor")
    from devices import count
    from limit import MOST

    def test_it():
        assert count() <= MOST
"""


def test_a_submodule_bump_is_compared_with_the_bases_own_submodule(repo, tmp_path):
    upstream = Repo(tmp_path / "upstream")
    good, bad = (upstream.commit({"limit.py": f"MOST = {most}"}) for most in (8, 2))
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(upstream.root), "vendor")
    repo.git("-C", "vendor", "checkout", "-q", good)
    repo.commit({"devices.py": COUNT, "test_it.py": LIMIT_TEST})
    repo.git("switch", "-qc", "change")
    repo.git("-C", "vendor", "checkout", "-q", bad)
    repo.commit({"README.md": "Bumped."})
    report = repo.report("--counts", "1,4")
    assert (places(report), report.findings[0].introduced) == ([(Level.ERROR, "vendor:1")], True)


@pytest.mark.slow
def test_a_link_that_leads_elsewhere_now_is_the_cause(repo):
    (repo.root / "vendor").symlink_to("v1")
    repo.commit(
        {"devices.py": COUNT, "v1/limit.py": "MOST = 8", "v2/limit.py": "MOST = 2", "test_it.py": LIMIT_TEST}
    )
    (repo.root / "vendor").unlink()
    (repo.root / "vendor").symlink_to("v2")
    assert places(repo.report("--counts", "1,4")) == [(Level.ERROR, "vendor:1")]


@pytest.mark.slow
def test_a_split_that_is_right_only_for_two_ranks_is_replayed_although_its_test_has_four(repo):
    library = """
        import numpy as np

        def zigzag(x, rank, world_size):
            pieces = np.split(x, 2 * world_size)
            return np.concatenate([pieces[rank], pieces[-1 - rank]])
    """
    test = (
        "import library, numpy\n\ndef test_it():\n    assert len(library.zigzag(numpy.ones(16), 0, 4)) == 4"
    )
    report = review(
        repo,
        {"library.py": library, "test_it.py": test},
        {"library.py": library.replace("-1", "3")},
        counts="2,4",
    )
    assert places(report) == [(Level.ERROR, "library.py:5")]


def test_of_lines_that_go_together_the_one_that_alters_a_use_of_devices_is_the_cause_for_all_tests(repo):
    library = """
        from devices import count as device_count

        def scale(x):
            return x

        def first():
            return scale(8)

        def second():
            return first()
    """
    tests = "import library\n\ndef test_a():\n    assert library.first() == 8\n"
    tests += "\ndef test_b():\n    assert library.second() == 8\n"
    changed = library.replace("scale(x):", "scale(x, by):").replace("scale(8)", "scale(8, 1)")
    changed = changed.replace("return x", "return x * by * device_count()")
    report = review(repo, {"library.py": library, "test_it.py": tests}, {"library.py": changed})
    assert places(report) == [(Level.ERROR, "library.py:4")]
