import pytest

from bot.cli import main
from bot.model import Kind


@pytest.mark.parametrize("kind", Kind)
def test_each_kind_has_a_page_with_an_example_and_a_fix(kind, capsys):
    assert main(["explain", kind.upper()]) == 0
    headings = [line for line in capsys.readouterr().out.splitlines() if line.startswith("#")]
    assert headings == [f"# {kind}", "## Example", "## Fix"]


def test_an_unknown_kind_suggests_the_nearest(capsys):
    assert main(["explain", "mismach"]) == 2
    assert "Did you mean mismatch?" in capsys.readouterr().err
