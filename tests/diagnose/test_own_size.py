import pytest

from bot.diagnose.own_size import is_projects_fault
from bot.model import Location, Status
from bot.run.failure import Failure, FailureKind
from bot.run.results import RunResult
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
