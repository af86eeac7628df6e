import inspect

import pytest

from bot.probe.record.mirror import mirror


def everything(a, b=2, /, c=3, *rest, d, e=5, **others):
    local = a
    return local, b, c, rest, d, e, others


def keywords(args, *, kwargs=None):
    return args, kwargs


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (everything, (1,), {"d": 4}),
        (everything, (1, 7, 8, 9), {"d": 4, "e": 6, "a": 0}),
        (keywords, (), {"args": 1, "kwargs": 2}),
        (lambda: "nothing", (), {}),
    ],
)
def test_a_mirror_looks_and_answers_like_its_function(function, args, kwargs):
    made = mirror(function, lambda args, kwargs: function(*args, **kwargs))
    assert inspect.getfullargspec(made) == inspect.getfullargspec(function)
    assert inspect.getargs(made.__code__) == inspect.getargs(function.__code__)
    assert made(*args, **kwargs) == function(*args, **kwargs)


def test_a_wrong_call_is_refused_in_the_functions_name():
    with pytest.raises(TypeError, match=r"keywords\(\) missing 1 required positional argument: 'args'"):
        mirror(keywords, print)()
