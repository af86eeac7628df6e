import pytest

from bot.model import Location
from bot.rules import copies_of, division_among


def marked(code):
    return [Location(path=path, line=line) for path, line in code.marked()]


def every_line(code):
    return [Location(path="module.py", line=line) for line in range(1, 20)]


@pytest.mark.parametrize(
    "division",
    [
        "len(x) // parts",
        "divmod(len(x), parts)[0]",
        "int(len(x) / parts)",
        "math.floor(len(x) / parts)",
        "np.floor_divide(len(x), parts)",
        "x.lengths.div(parts, rounding_mode='trunc')",
    ],
)
def test_the_division_of_a_length_by_a_count_comes_first(sources, division):
    code = sources(f"""
        def share(x, rank, world_size):
            half, group = len(x) // 2, rank // world_size
            parts = 2 * world_size
            each = {division}  # here
            return x[rank * each :][:each], x[:half], x[group]
    """)
    assert [division_among(code, every_line(code))] == marked(code)


def test_any_division_that_ran_will_do_otherwise(sources):
    code = sources("""
        def share(x, a, world_size):
            each = len(x) // world_size
            each = len(x) // a  # here
            return x[:each]
    """)
    assert [division_among(code, marked(code))] == marked(code)
    assert division_among(code, every_line(code)[:5]) is None


def test_a_quotient_that_picks_nothing_is_not_blamed(sources):
    code = sources("def share(x, rank, world_size):\n    return x[rank:-1:world_size], len(x) // world_size")
    assert division_among(code, every_line(code)) is None


def test_copies_differ_only_in_docstrings_comments_and_layout(sources):
    code = sources(
        "def f(x):\n    y = x + 1\n    return y * 2  # here",
        same='def f(x):\n    "Doubles."\n    # why\n    y = (x +\n 1)\n\n    return y * 2  # here',
        other="def f(x):\n    y = x + 1\n    return y * 2.0",
        broken="def f(x): y = x +",
    )
    original, copy = marked(code)
    assert copies_of(code, original) == (copy,)
    assert copies_of(code, Location(path="module.py", line=1)) == ()
