import pytest

from bot.model import Report
from tests.conftest import case_repo
from tests.projects import COUNT, LOSSY, SHARE_TEST


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    repo = case_repo(tmp_path_factory.mktemp("fixes"), "fixes")
    return repo, repo.check("--counts", "1,4", "--format", "json", "--fix")


@pytest.fixture(scope="module")
def report(fixed, pinned):
    return pinned("fixes", Report.model_validate_json(fixed[1].stdout))


@pytest.fixture(scope="module")
def found(report):
    """By the comment on the finding's line."""
    return {finding.source.partition("# ")[2]: finding for finding in report.findings}


def added(finding):
    lines = finding.fix.diff.splitlines()[2:]
    return [line[1:].partition("#")[0].strip() for line in lines if line.startswith("+")]


def test_each_cause_is_one_finding_at_its_line(report, found):
    loud = {"override", "fixture", "parameters", "pair", "in turn", "expectation", "shared"}
    assert found.keys() == loud | {"even", "ragged", "total", "mean", "default", "padding", "sum"}
    assert len(report.findings) == len(found)
    assert len(found["fixture"].tests) == len(found["parameters"].tests) == 2


@pytest.mark.parametrize(
    ("cause", "lines"),
    [
        ("override", ["layers.place(build())"]),
        ("fixture", ["return 6 * jax.device_count()"]),
        (
            "parameters",
            ['@pytest.mark.parametrize("size", [2 * jax.device_count(), 4, 10 * jax.device_count()])'],
        ),
        ("pair", ["x = data(6 * jax.device_count(), 6)", "y = data(6 * jax.device_count())"]),
        (
            "in turn",
            ["layers.place(data(2 * jax.device_count()))", "layers.place(data(10 * jax.device_count()))"],
        ),
        ("padding", ["num_shards = jax.device_count()"]),
        ("sum", ['return jax.lax.pmean(rows.mean(0), "data")']),
        ("ragged", ["most = -(-len(names) // world_size)"]),
        ("total", ["x = jnp.pad(x, [(0, -len(x) % n)] + [(0, 0)] * (x.ndim - 1))"]),
    ],
)
def test_the_smallest_edit_that_passes_is_the_fix(found, cause, lines):
    assert added(found[cause]) == lines
    assert (found[cause].fix.verified, found[cause].fix.counts) == (True, (1, 4))


def test_a_test_is_not_edited_to_hide_the_library_s_fault(found):
    assert (found["default"].path, found["default"].fix) == ("serving.py", None)
    assert "its own default, `batch_size=1`, does not divide either" in found["default"].message


def test_a_guard_says_that_it_may_leave_ranks_waiting(found):
    assert added(found["even"])[0] == "if len(items) % world_size:"
    assert found["even"].fix.verified
    assert "wait" in found["even"].fix.caution


def test_padding_that_changes_the_result_is_no_fix(found):
    assert found["mean"].fix is None


def test_an_assertion_is_left_to_its_author(found):
    assert found["expectation"].fix is None
    assert "the test then fails at test_sizes.py:" in found["expectation"].message


def test_an_edit_that_breaks_another_test_is_no_fix(found):
    assert found["shared"].fix is None
    assert "breaks test_sizes.py::test_shared_has_its_length" in found["shared"].message


def test_a_comment_on_the_causing_line_suppresses(report):
    assert [each.tests for each in report.suppressed] == [("test_sizes.py::test_suppressed",)]


def test_after_fix_only_what_had_no_fix_is_left(fixed):
    repo, done = fixed
    assert done.returncode == 1
    assert "fixed shares.py:2: refuse a length that is not a multiple of `world_size`" in done.stderr
    again = repo.report("--counts", "1,4", "--no-fix-search")
    left = {test.partition("::")[2] for finding in again.findings for test in finding.tests}
    assert (left, len(again.findings)) == ({"test_expectation", "test_shared", "test_mean", "test_score"}, 3)
    assert len(again.suppressed) == 1


@pytest.fixture(scope="module")
def of_ranks(tmp_path_factory, pinned):
    repo = case_repo(tmp_path_factory.mktemp("ranks"), "fixes_of_ranks")
    report = pinned("fixes_of_ranks", repo.report("--counts", "2,4"))
    return repo, {each.source.partition("# ")[2]: each for each in report.findings}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cause", "line"),
    [
        ("peer", "return edges[(dist.get_rank() - 1) % dist.get_world_size()]"),
        ("divisor", "return x / dist.get_world_size()"),
        ("condition", "dist.all_reduce(x)"),
    ],
)
def test_what_holds_for_two_ranks_is_made_to_hold_for_all(of_ranks, cause, line):
    finding = of_ranks[1][cause]
    assert (added(finding), finding.fix.counts) == ([line], (2, 4))


@pytest.mark.slow
def test_an_unbound_device_is_bound_and_only_a_run_verifies_it(of_ranks):
    repo, seen = of_ranks[0], of_ranks[1]["device"]
    (suspected,) = repo.report("test_train.py", "--static-only", "--fix").findings
    for finding in (seen, suspected):
        assert finding.source.endswith("# device")
        assert added(finding) == ["torch.cuda.set_device(device)"]
    assert (seen.fix.verified, suspected.fix.verified) == (True, False)
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.parametrize(("seconds", "verified"), [(0, None), (0.001, False)])
def test_without_time_nothing_is_verified(repo, seconds, verified):
    repo.searches = True
    repo.write(
        {"shares.py": LOSSY, "test_share.py": SHARE_TEST, ".github/ranksweep.yml": f"fix_budget: {seconds}"}
    )
    (finding,) = repo.report("--counts", "1,2").findings
    assert (finding.level, finding.fix and finding.fix.verified) == ("error", verified)


def test_what_the_base_has_too_gets_no_search(repo):
    repo.searches = True
    test = "from devices import count\n\ndef test_it():\n    rows = 3\n    assert rows % count() == 0\n"
    repo.commit({"devices.py": COUNT, "test_it.py": test})
    (note,) = repo.report("test_it.py", "--base", "main", "--counts", "1,2").findings
    assert (note.level, note.line, note.fix) == ("note", 5, None)
