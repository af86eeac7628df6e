from tests.service.canned import canned_review
from tests.service.fault_run.run import fault_run


def test_every_pull_request_ends_right_through_kills_and_failures(tmp_path, database_url):
    """The short form of `benchmarks/faults.py`, with canned reviews."""
    result = fault_run(
        tmp_path / "github",
        database_url,
        seed=1,
        deliveries=30,
        pulls=3,
        kills=3,
        reviewer=canned_review,
        patience=300,
    )

    assert result.problems == []
    assert result.counts["kills"] and result.counts["repeated"] and result.counts["redelivered"]
