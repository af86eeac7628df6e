import pytest

from bot.diagnose.own_size import is_projects_fault
from bot.model import Location, Status
from bot.run.failure import Failure, FailureKind
from bot.run.results import RunResult
from bot.selection.entries import Variation


@pytest.mark.parametrize(
    ("shape", "is_fault"), [("(1, 1)", False), ("mesh_shape=(1,)", False), ("(dist.get_world_size(),)", True)]
)
def test_a_lifted_test_whose_mesh_stays_at_one_rank_shows_no_fault(tree, shape, is_fault):
    test = f"def test_it():\n    shard(init_device_mesh('cpu', {shape}))"
    head = tree({"test_it.py": test, "lib.py": "def shard(mesh):\n    return mesh.get_local_rank()"})
    failure = Failure(FailureKind.RAISED, frames=(Location("test_it.py", 2), Location("lib.py", 2)))
    result = RunResult(status=Status.FAILED, failure=failure)
    assert is_projects_fault(result, Variation("test_it", "lifted"), head, False, False) is is_fault
