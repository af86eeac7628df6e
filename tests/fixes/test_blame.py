import pytest

from bot.fixes.blame import blame
from bot.fixes.case import Solution
from bot.fixes.edits import candidates
from bot.fixes.offer import fix_of
from bot.model import Location

TAKES = "layout = sharding_over(jax.devices())"
SPLITS = "return jax.device_put(x, layout)"


@pytest.fixture
def failing(fault_in):
    """A test whose call fails on the last line of the library's `run`."""

    def context(test, signature, *lines, **seen):
        library = f"import jax\ndef run({signature}):\n" + "".join(f"    {line}\n" for line in lines)
        trail = Location(path="test_it.py", line=4), Location(path="library.py", line=2 + len(lines))
        test = f"import jax\nfrom library import run\ndef test_it():\n    {test}\n"
        return fault_in(test, {"library.py": library}, line=4, trail=trail, **seen)

    return context


@pytest.mark.parametrize(
    ("test", "signature", "line", "evidence"),
    [
        ("run(x, batch=6)", "x, batch=1", "x = x[:batch]", "its own default, `batch=1`"),
        ("run(x, 6)", "x, batch=2", "x = x[:batch]", "its own default, `batch=2`"),
        ("run(ones(6))", "x", "x = pad_to(x, num_shards)", "its padding at library.py:4"),
        ("run(ones(14))", "x", "for at in range(0, len(x), 8): x = x[at : at + 8]", "it cuts the batch"),
        ("run(ones(12))", "x", "x, _ = np.array_split(x, 2)", "it cuts the batch"),
        (
            "if jax.device_count() < 2: skip()\n    run(x, batch=6)",
            "x, batch=1",
            "x = x[:batch]",
            "its own default",
        ),
    ],
)
def test_a_library_that_is_meant_to_take_any_size_is_at_fault(failing, test, signature, line, evidence):
    found = blame(failing(test, signature, TAKES, line, SPLITS))
    assert str(found.location) == "library.py:3"
    assert found.evidence.startswith(evidence)


@pytest.mark.parametrize(
    ("test", "signature", "last"),
    [
        ("run(x, batch=6)", "x, batch=jax.device_count()", SPLITS),
        ("run(x, batch=6, mesh=Mesh(jax.devices()))", "x, mesh, batch=1", SPLITS),
        ("run(x, batch=6)", "x, batch=1", "assert batch % len(layout) == 0"),
        ("run(x, batch=6)", "x, batch=1", "if batch % len(layout): raise ValueError('not divisible')"),
    ],
)
def test_a_test_that_overrides_lays_out_or_is_refused_is_responsible_for_its_size(
    failing, test, signature, last
):
    context = failing(test, signature, TAKES, last)
    assert blame(context) is None
    assert fix_of(Solution(candidates(context)[0]), context).caution == ""


@pytest.mark.parametrize(
    ("test", "signature", "line", "axis"),
    [
        ("run(ones(6))", "x", "pass", None),
        ("run(ones(6), blocks=6)", "x, blocks=3", "x = x * blocks", None),
        ("run(ones(6), heads=6)", "x, heads=3", "pass", None),
        ("run(x, batch=6)", "x, batch=8", "x = x[:batch]", None),
        ("run(x, batch=6)", "x, batch=1", "x = x[: batch * jax.device_count()]", None),
        ("run(ones(6))", "x", "x = np.pad(x, 128)", None),
        ("run(ones((8, 6)))", "x", "x = pad_to(x, num_shards)", 1),
        ("run(ones(6))", "x", "for at in range(0, len(x), 8): x = x[at : at + 8]", None),
    ],
)
def test_in_doubt_the_test_is_edited_only_when_verified(failing, test, signature, line, axis):
    context = failing(test, signature, TAKES, line, SPLITS, axis=axis)
    edit = candidates(context)[0]
    assert (blame(context).evidence, edit.location.path) == ("", "test_it.py")
    assert fix_of(Solution(edit), context) is None
    assert "If callers may give any size, mend library.py:" in fix_of(Solution(edit, (1, 4)), context).caution
