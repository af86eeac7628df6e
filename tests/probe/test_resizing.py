import ast
from types import SimpleNamespace

import pytest

from bot.probe.ranks.resizing import resize_parameters, resized, size_parameters


@pytest.mark.parametrize(
    ("source", "is_size"),
    [
        ("N = int(os.environ.get('WORLD_SIZE', 2))", True),
        ("N = int(os.getenv('NUM_GPUS', '2'))", True),
        ("def launch(name, nproc):\n    pass\nlaunch('a', 2)", True),
        ("def launch(steps, nproc):\n    pass\nlaunch(2, count)", False),
        ("N = config.get('epochs', 2)", False),
    ],
)
def test_the_default_of_a_size_is_a_literal_size(source, is_size):
    assert ast.unparse(resized(ast.parse(source), 2, 4, False)) == source.replace(
        "2", "4" if is_size else "2"
    )


def test_the_parameter_of_a_fixture_that_is_named_for_its_ranks_is_their_number():
    parameters = {"on_ranks": 2, "batch": 2}
    resize_parameters(SimpleNamespace(callspec=SimpleNamespace(params=parameters)), 2, 4)
    assert parameters == {"on_ranks": 4, "batch": 2}


@pytest.mark.parametrize(
    ("parameters", "sizes"),
    [({"size": 21, "world_size": 2}, {"world_size": 2}), ({"size": 2, "batch": 8}, {"size": 2})],
)
def test_a_plain_size_is_a_count_only_where_there_is_no_other(parameters, sizes):
    assert size_parameters(SimpleNamespace(callspec=SimpleNamespace(params=parameters))) == sizes


@pytest.mark.parametrize(
    ("source", "is_kept"),
    [
        ("ways = 2\nbuild(tp_size=ways)", True),
        ("ways = 2\nspawn(work, nprocs=ways)\nbuild(tp_size=ways)", False),
    ],
)
def test_a_variable_that_is_only_given_as_a_groups_size_is_kept_with_the_groups(source, is_kept):
    assert ("ways = 2" in ast.unparse(resized(ast.parse(source), 2, 4, True))) is is_kept


@pytest.mark.parametrize(("keyword", "given", "size"), [("nprocs", 2, 4), ("nprocs", 1, 1), ("steps", 2, 2)])
def test_a_fixtures_parameter_is_a_size_if_it_is_used_as_one(keyword, given, size):
    tree = resized(ast.parse(f"n = request.param\nlaunched = dict({keyword}=n)"), 2, 4, False)
    names = {"request": SimpleNamespace(param=given)}
    exec(compile(tree, "conftest.py", "exec"), names)
    assert names["launched"] == {keyword: size}
