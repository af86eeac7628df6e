import ast
from types import SimpleNamespace

import pytest

from bot.probe.ranks.resizing import old_ids, resize_parameters, resized, size_parameters


@pytest.mark.parametrize(
    ("source", "is_size"),
    [
        ("N = int(os.environ.get('WORLD_SIZE', 2))", True),
        ("N = int(os.getenv('NUM_GPUS', '2'))", True),
        ("def launch(name, nproc):\n    pass\nlaunch('a', 2)", True),
        ("def launch(steps, nproc):\n    pass\nlaunch(2, count)", False),
        ("N = config.get('epochs', 2)", False),
        ("EXPERT_PARALLEL = 2", True),
        ("@pytest.mark.ranks(2)\ndef test_it():\n    pass", True),
        ("@pytest.mark.timeout(2)\ndef test_it():\n    pass", False),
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


@pytest.mark.parametrize(
    ("read", "given", "size"),
    [
        ("config.getoption('--workers')", 2, 4),
        ("config.getini('pipeline_stages')", "2", "4"),
        ("config.getoption('--repeats')", 2, 2),
        ("cluster['nproc']", 2, 4),
        ("cluster['nproc']", 1, 1),
        ("cluster['tp_size']", 2, 2),
        ("os.environ['LOCAL_WORLD_SIZE']", "2", "2"),
    ],
)
def test_a_size_is_replaced_as_it_is_read_from_an_option_or_a_config(read, given, size):
    names = {
        "config": SimpleNamespace(getoption=lambda name: given, getini=lambda name: given),
        "cluster": {"nproc": given, "tp_size": given},
        "os": SimpleNamespace(environ={"LOCAL_WORLD_SIZE": given}),
    }
    exec(compile(resized(ast.parse(f"n = {read}"), 2, 4, False), "conftest.py", "exec"), names)
    assert names["n"] == size


@pytest.mark.parametrize(
    ("ids", "wanted", "is_renamed"),
    [
        (["t4[ep4]"], "t4[ep2]", True),
        (["t[4-4]"], "t[4-2]", True),
        (["t[4]", "t[2]"], "t[2]", False),
        (["t[14]"], "t[12]", False),
    ],
)
def test_a_test_that_the_new_size_has_renamed_keeps_its_id(ids, wanted, is_renamed):
    assert old_ids(ids, [wanted], 2, 4) == ({ids[0]: wanted} if is_renamed else {})
