"""A review in parts gives what the whole does."""

import json

import pytest

from bot.cli import main
from bot.model import Report
from bot.render.merging import merged
from tests.conftest import Repo

SHARES = """
def per_rank(rows, world_size):
    if world_size > 2:
        return divmod(rows, world_size)[0]
    return rows / world_size
"""
COUNT = "import os\nfrom shares import per_rank\ndef count(): return int(os.environ['XLA_FLAGS'][-1])\n"
FILES = {
    "shares.py": SHARES,
    "test_few.py": "from shares import per_rank\ndef test_two(): assert per_rank(8, 2) == 4\n",
    "test_many.py": "from shares import per_rank\ndef test_four(): assert per_rank(8, 4) == 2\n",
    "test_bug.py": COUNT + "def test_bug(): assert count() < 4\n",
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("shards") / "repo")
    repo.git("switch", "-qc", "change")
    repo.commit(FILES)
    return [
        repo.report("--counts", "1,4", *shard) for shard in ([], *([f"--shard={n}/4"] for n in range(1, 5)))
    ]


def test_the_merged_report_is_that_of_the_whole(reports):
    whole, *parts = reports
    joined = merged(parts[::-1])
    assert [len(each.tests) for each in parts] == [1, 1, 1, 0]
    assert (whole.verdict, [each.gap for each in whole.coverage]) == ("failed", [""])
    # No shard has run both branches.
    assert all(each.gap for part in parts for each in part.coverage)
    assert sorted(joined.tests, key=repr) == sorted(whole.tests, key=repr)
    assert joined.model_copy(update={"tests": whole.tests}) == whole


def test_no_shard_passes_by_itself(reports):
    assert [each.verdict for each in reports[1:]] == ["failed", *["partly-checked"] * 3]


def test_a_lost_shard_is_a_gap_with_its_cause(reports, tmp_path, capsys):
    for number in (2, 3):
        # As PowerShell saves it.
        (tmp_path / f"{number}.json").write_text(reports[number].model_dump_json(), encoding="utf-16")
    (tmp_path / "1.json").write_text(reports[1].model_dump_json()[:50])
    (tmp_path / "4.json").write_text(Report.could_not_check("the job", "no disk").model_dump_json())
    assert main(["merge", str(tmp_path), "--format", "json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["verdict"] == "partly-checked"
    assert [each["what"] for each in report["unchecked"] if each["gap"]] == [
        *("shard 1/4", "shard 4/4", str(tmp_path / "1.json"), "the job")
    ]


def test_the_config_decides_what_a_gap_does(reports):
    strict = [
        r.model_copy(update={"shard": r.shard.model_copy(update={"fail_on_gaps": True})}) for r in reports[2:]
    ]
    assert merged(strict).verdict == "failed"
    assert merged(reports[4:]).verdict == merged([]).verdict == "could-not-check"


def test_shards_that_selected_differently_leave_a_gap(reports):
    odd = reports[4].model_copy(update={"shard": reports[4].shard.model_copy(update={"selection": "other"})})
    assert [each.what for each in merged([*reports[1:4], odd]).unchecked if each.gap] == ["the selection"]


def test_one_cause_in_two_shards_is_one_finding(reports):
    (finding,) = reports[1].findings
    again = finding.model_copy(update={"tests": ("test_more.py::test_it",)})
    (joined,) = merged([reports[1], reports[2].model_copy(update={"findings": (again,)})]).findings
    assert joined.tests == (*finding.tests, *again.tests)


@pytest.mark.parametrize("change", [{"head": "0" * 40}, {"shard": None}])
def test_reports_of_other_reviews_are_refused(reports, tmp_path, capsys, change):
    for name, report in {"a": reports[1], "b": reports[2].model_copy(update=change)}.items():
        (tmp_path / f"{name}.json").write_text(report.model_dump_json())
    assert main(["merge", str(tmp_path)]) == 2
    assert "reports" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/999"])
def test_a_wrong_shard_is_a_usage_error(text, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check", "--shard", text])
    assert "expected I/N" in capsys.readouterr().err
