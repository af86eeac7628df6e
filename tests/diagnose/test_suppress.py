import pytest

from bot.diagnose.suppress import suppressed_lines

IGNORE = "# ranksweep: ignore[mismatch] by design"


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        (f"a\nb  {IGNORE}\nc\n", [2]),
        (f"a\n{IGNORE}\n\nb\nc\n", [4]),
        (f"f(\n    1,  {IGNORE}\n)\nc\n", [1, 2, 3]),
        (f"@mark\ndef f():  {IGNORE}\n    pass\n", [1, 2]),
        (f"{IGNORE}\n@mark\ndef f():\n    pass\n", [2, 3]),
        (f"\ufeffa\r\nb  {IGNORE.upper()}\r\n", [2]),
        (f"a = '{IGNORE}'\n", []),
        ("a  # ranksweep: ignore[indivisible]\n", []),
        ("a  # noqa  # ranksweep: ignore[indivisible, mismatch]", [1]),
    ],
)
def test_a_comment_covers_the_statement_that_it_is_in_or_above(source, lines):
    found = suppressed_lines(source.encode())
    assert [line for kinds, span in found if "mismatch" in kinds for line in span] == lines


@pytest.mark.parametrize(
    ("comment", "hints"), [("ignore[dropped-token] padded", 1), ("ignore", 1), ("ignore[hang]", 0)]
)
def test_a_finding_says_that_the_comment_on_its_line_names_no_known_kind(repo, comment, hints):
    library = f"""
        def share(rows, rank, world_size):
            each = len(rows) // world_size  # ranksweep: {comment}
            return rows[rank * each : (rank + 1) * each]
    """
    repo.write({"shares.py": library})
    (found,) = repo.report("shares.py", "--static-only").findings
    assert found.message.count("this one needs `ignore[dropped-tokens]`") == hints
