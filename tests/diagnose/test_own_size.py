import pytest

from bot.diagnose.own_size import holds_on_any_mesh, is_projects_fault
from bot.diagnose.training import unjudged_training
from bot.model import Location, Status
from bot.run.failure import Failure, FailureKind
from bot.run.results import Grid, Run, RunResult
from bot.run.topology import Topology
from bot.run.training import Training
from bot.selection.entries import Variation


@pytest.mark.parametrize("variation", [Variation("test_it", "lifted"), Variation("test_it", resized_from=4)])
@pytest.mark.parametrize(
    ("shape", "is_fault"),
    [
        *((each, False) for each in ("(1, 1)", "mesh_shape=(1,)", "SHAPE", "torch.arange(4).view(2, 2)")),
        *((each, True) for each in ("(dist.get_world_size(),)", "(torch.cuda.device_count(),)", "(n,)")),
        ("(2, WORLD_SIZE // 2)", True),
    ],
)
def test_a_test_whose_mesh_leaves_out_the_added_ranks_shows_no_fault(tree, variation, shape, is_fault):
    test = f"def test_it(n):\n    shard(init_device_mesh('cpu', {shape}))\nSHAPE = 2, 2\nWORLD_SIZE = 4"
    head = tree({"test_it.py": test, "lib.py": "def shard(mesh):\n    return mesh.get_local_rank()"})
    failure = Failure(FailureKind.RAISED, frames=(Location("test_it.py", 2), Location("lib.py", 2)))
    result = RunResult(status=Status.FAILED, failure=failure)
    assert is_projects_fault(result, variation, head, False, False) is is_fault


@pytest.mark.parametrize(
    ("assertion", "is_fault"),
    [
        ("assert dist.get_world_size() == 2", False),
        ("assert world_size in (1, 2)", False),
        ("self.assertEqual(self.world_size, 2)", False),
        ("assert total(rank + 1) / world_size == pytest.approx(1.5)", False),
        ("assert_close(total(rank + 1) / world_size, torch.tensor([1.5]))", False),
        ("assert swap(rank, rank ^ 1) == (rank + 1) % world_size", False),
        ("assert len(shard(rows)) == rows // world_size", False),
        ("assert len(shard(rows)) * world_size == rows", False),
        ("assert data_parallel_world_size() == 2 / tp_size", False),
        ("assert total({0: 1, 1: 3}.get(rank, 0)) == 2 * world_size", False),
        ("assert len(shard(8)) == 8 // world_size", True),
        ("assert total(1) / world_size == 1", True),
        ("self.assertTrue(total(1) == world_size, 'a message')", True),
        ("assert total(2) == 2 * world_size", True),
        ("assert_close(total(rank), expected(world_size), atol=0.5)", True),
    ],
)
def test_an_assertion_that_is_worked_out_for_two_ranks_shows_no_fault(tree, assertion, is_fault):
    head = tree({"test_it.py": f"def work(rank, world_size):\n    rows = 6\n    {assertion}"})
    failure = Failure(FailureKind.RAISED, "AssertionError", frames=(Location("test_it.py", 3),))
    result = RunResult(status=Status.FAILED, failure=failure, ranks=(4,))
    assert is_projects_fault(result, Variation("test_it", resized_from=2), head, False, False) is is_fault


@pytest.mark.parametrize(
    ("constant", "variable", "is_fault"),
    [
        ("", "rows, heads = 8, 6", False),
        ("", "rows, heads = 6, 8", True),
        ("", "heads: int = 6", False),
        ("", "rows = heads = 6", False),
        ("HEADS = 6", "heads = HEADS", False),
        ("HEADS = 8", "heads = HEADS", True),
        ("HEADS = 6", "heads = HEADS * world_size", True),
    ],
)
def test_a_size_that_a_test_divides_is_known_however_it_is_assigned(tree, constant, variable, is_fault):
    checked = "assert width(heads) == heads // world_size"
    head = tree({"test_it.py": f"def work(rank, world_size):\n    {variable}\n    {checked}\n{constant}"})
    failure = Failure(FailureKind.RAISED, "AssertionError", frames=(Location("test_it.py", 3),))
    result = RunResult(status=Status.FAILED, failure=failure, ranks=(4,))
    assert is_projects_fault(result, Variation("test_it", resized_from=2), head, False, False) is is_fault


@pytest.mark.parametrize(
    ("line", "is_fault"),
    [
        ("sizes[rank]", False),
        ("sizes[dist.get_rank()]", False),
        ("PEERS[rank]", True),
        ("sizes[2 * rank]", True),
    ],
)
def test_the_library_may_be_given_an_entry_for_each_of_the_tests_own_ranks(tree, line, is_fault):
    library = f"def own(sizes, rank):\n    return {line}"
    head = tree({"library.py": library, "test_it.py": "def work(rank):\n    own((3, 5), rank)"})
    frames = Location("test_it.py", 2), Location("library.py", 2)
    result = RunResult(status=Status.FAILED, failure=Failure(FailureKind.RAISED, "IndexError", frames=frames))
    assert is_projects_fault(result, Variation("test_it", resized_from=2), head, False, False) is is_fault


@pytest.mark.parametrize(("difference", "is_fault"), [("0.5.", True), ("0.001.", False), ("1.e-05", False)])
def test_a_small_difference_is_rounding_however_it_is_written(tree, difference, is_fault):
    head = tree({"test_it.py": "def test_it():\n    assert layer(x) == whole"})
    message = f"Max absolute difference: {difference}"
    failure = Failure(FailureKind.RAISED, "AssertionError", message, (Location("test_it.py", 2),))
    result = RunResult(status=Status.FAILED, failure=failure)
    assert is_projects_fault(result, Variation("test_it", "lifted"), head, True, False) is is_fault


@pytest.mark.parametrize(
    ("assertion", "is_fault"),
    [("len(layer.experts) == 4", False), ("layer.weight.numel() == 16", False), ("layer(x) == 5", True)],
)
def test_a_lifted_test_may_expect_the_size_of_the_whole_but_must_get_its_result(tree, assertion, is_fault):
    head = tree({"test_it.py": f"def test_it(layer, x):\n    assert {assertion}"})
    failure = Failure(FailureKind.RAISED, "AssertionError", frames=(Location("test_it.py", 2),))
    result = RunResult(status=Status.FAILED, failure=failure)
    assert is_projects_fault(result, Variation("test_it", "lifted"), head, True, False) is is_fault


@pytest.mark.parametrize("trains", [True, False])
def test_training_on_ranks_that_the_project_does_not_know_of_is_listed(trains):
    test, training = "test_it.py::test_it", Training({}, 1) if trains else None
    results = {
        Topology(1): RunResult(status=Status.PASSED, training=training),
        Topology(2): RunResult(status=Status.PASSED, is_size_overruled=True),
    }
    grid = Grid(
        {on: Run({test: each}, defined={test: Location("test_it.py", 1)}) for on, each in results.items()}
    )
    listed = [(each.what, each.topologies) for each in unjudged_training(grid, [], [])]
    assert listed == [(f"training in {test}", (Topology(2),))] * trains


@pytest.mark.parametrize(
    ("body", "is_fault"),
    [
        ("dispatch(tokens)", True),
        ("PatchEmbed(patch_size=4)", True),
        ("with dispatcher(): run()", True),
        ("run(MagicMock())", False),
        ("monkeypatch.setenv('A', '1')", False),
        ("patch('lib.size').start()", False),
        ("with patch_environment(a=1): run()", False),
    ],
)
def test_only_a_test_that_replaces_something_is_excused_for_it(tree, body, is_fault):
    head = tree({"test_it.py": f"def test_it():\n    {body}", "lib.py": "def run(x):\n    return x[3]"})
    failure = Failure(FailureKind.RAISED, frames=(Location("test_it.py", 2), Location("lib.py", 2)))
    result = RunResult(status=Status.FAILED, failure=failure)
    assert is_projects_fault(result, Variation("test_it", "lifted"), head, False, False) is is_fault


@pytest.mark.parametrize(
    ("assertion", "passes_on", "is_fault"),
    [
        ("assert score(x) == pytest.approx(0.25)", 2, True),
        ("assert score(x) == pytest.approx(0.25)", 0, False),
        ("assert total(x) < limit", 2, False),
        ("self.assertLess(total(x), limit)", 2, False),
        ("assert len(share(x)) == len(other)", 2, False),
        ("assert score(x[: 6 // world_size]) == whole", 2, False),
        ("assert score(x) == [first, second][rank]", 2, False),
    ],
)
def test_an_equality_of_a_lifted_test_that_holds_on_two_ranks_must_hold_on_more(
    tree, assertion, passes_on, is_fault
):
    head = tree({"test_it.py": f"def test_it():\n    {assertion}"})
    failure = Failure(FailureKind.RAISED, "AssertionError", frames=(Location("test_it.py", 2),))
    result = RunResult(status=Status.FAILED, failure=failure, ranks=(4,))
    assert (
        is_projects_fault(result, Variation("test_it", "lifted"), head, False, False, passes_on) is is_fault
    )


@pytest.mark.parametrize(
    ("assertion", "case_passes", "is_fault"),
    [
        ("assert_close(got.grad, whole.grad)", True, True),
        ("assert_close(got.grad, whole.grad)", False, False),
        ("assert_close(got.grad, expected)", True, False),
        ("if option: assert_close(got.grad, whole.grad)", True, False),
        ("assert got < whole", True, False),
        ("assert got.shape == whole.shape", True, False),
    ],
)
def test_an_assertion_that_another_case_passes_at_that_size_holds_there(
    tree, assertion, case_passes, is_fault
):
    head = tree({"test_it.py": f"def work(option, expected):\n    {assertion}"})
    failure = Failure(FailureKind.RAISED, "AssertionError", frames=(Location("test_it.py", 2),))
    result, resized = RunResult(status=Status.FAILED, failure=failure), Variation("test_it", resized_from=2)
    assert is_projects_fault(result, resized, head, False, False, case_passes=case_passes) is is_fault


@pytest.mark.parametrize(
    ("assertion", "holds"), [("layer(self.mesh, x) == whole", True), ("self.mesh.axis_sizes == own", False)]
)
def test_an_assertion_that_only_passes_the_mesh_on_holds_on_any(tree, assertion, holds):
    head = tree({"test_it.py": f"def test_it(self):\n    assert {assertion}"})
    failure = Failure(FailureKind.RAISED, "AssertionError", frames=(Location("test_it.py", 2),))
    assert holds_on_any_mesh(RunResult(status=Status.FAILED, failure=failure), head) is holds
