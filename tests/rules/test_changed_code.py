import pytest

from bot.diagnose.reach import functions_to_watch
from bot.policy import Policy
from bot.rules.changed_code import watched_functions
from bot.rules.dependence import Need
from bot.selection.change import read_change

HELPERS = """
    def reduce(x):
        dist.all_reduce(x)

    def log_rank_zero(text):
        if dist.get_rank() == 0:
            print(text)
"""


def watched(sources, body):
    tree = sources(
        f"from helpers import reduce, log_rank_zero\ndef f(x, config):\n    {body}", helpers=HELPERS
    )
    return [each.name for each in watched_functions(tree, None, {"module.py": None})]


@pytest.mark.parametrize(
    "body",
    [
        "dist.all_reduce(x)",
        "config.add_state('total', x, dist_reduce_fx='sum')",
        "return x / dist.get_world_size()",
        "return x[: len(x) // config.num_devices]",
        "return jax.lax.psum(x, 'data')",
        "return jax.device_put(x, NamedSharding(config.mesh, P('data')))",
        "return config.mesh.shape['data']",
        "return torch.utils.data.DistributedSampler(x)",
        "return torch.nn.parallel.DistributedDataParallel(x)",
        "return int(os.environ['LOCAL_RANK'])",
        "reduce(x)",
        "return (config.rank + x) % config.size",
        "print(jax.lax.pmean(x, 'data'))",
    ],
)
def test_code_that_depends_on_the_topology_is_watched(sources, body):
    assert watched(sources, body) == ["f"]


@pytest.mark.parametrize(
    "body",
    [
        "return x + 1",
        "return jax.devices()[0]",
        "log_rank_zero('done')",
        "print(dist.get_rank())",
        "if dist.get_rank() == 0: print(x)",
        "assert config.world_size > 0",
        "return dist.is_available()",
        "return len(x) // config.num_workers",
        "return np.linalg.matrix_rank(x) - config.lora_rank",
        "x.world_size = config.world_size",
        "return x.shape[config.axis % x.rank]",
        "raise ValueError(f'{jax.device_count()} devices')",
    ],
)
def test_other_code_is_not(sources, body):
    assert watched(sources, body) == []


@pytest.mark.parametrize(("name", "is_watched"), [("warn_if_slow", False), ("save", True)])
def test_a_function_that_only_logs_on_one_rank_is_not(sources, name, is_watched):
    tree = sources(f"def {name}(x):\n    if dist.get_rank():\n        return\n    x.write(len(x))")
    assert bool(watched_functions(tree, None, {"module.py": None})) == is_watched


STEP = """
import torch.distributed as dist

def step(self, x):
    self.label = "a"
    scale = 2
    if x.skip:
        return
    y = x * scale
    dist.all_reduce(y)
    self.total = y + 1
"""


@pytest.mark.parametrize(
    ("old", "new", "is_watched"),
    [
        ('"a"', '"b"', False),
        ('"a"', 'f"{self.rank}"', True),
        ("= 2", "= 3", True),
        ("x.skip", "not x.skip", True),
        ("+ 1", "+ 2", True),
        ("dist.all_reduce(y)", "pass", True),
    ],
)
def test_a_change_counts_if_it_bears_on_what_depends_on_the_topology(repo, old, new, is_watched):
    repo.commit({"step.py": STEP})
    repo.write({"step.py": STEP.replace(old, new)})
    assert (
        bool(functions_to_watch(read_change(repo.root, repo.root, [], "main", Policy()), Policy()))
        == is_watched
    )


def test_to_stop_using_what_the_rank_decides_counts_as_a_change(repo):
    code = """
        import torch
        def masked(scores):
            offset = torch.distributed.get_rank() * 4
            keep = {}
            report(offset)
            emit(keep)
    """
    repo.commit({"loss.py": code.format("torch.eye(4).roll(offset)")})
    repo.write({"loss.py": code.format("torch.eye(4)")})
    change = read_change(repo.root, repo.root, [], "main", Policy())
    assert [each.name for each in functions_to_watch(change, Policy())] == ["masked"]


def test_a_branch_for_a_wrapped_model_must_run_in_ranks(repo):
    code = "import torch\ndef inner(m):\n return m.module if isinstance(m, {}) else m"
    repo.write(
        {
            "wrapped.py": code.format("torch.nn.parallel.DistributedDataParallel"),
            "plain.py": code.format("torch.nn.Linear"),
        }
    )
    change = read_change(repo.root, repo.root, [], "main", Policy())
    assert [each.location.path for each in functions_to_watch(change, Policy())] == ["wrapped.py"]


@pytest.mark.parametrize(
    ("source", "need"),
    [("mesh.shape['stage']", Need.DEVICES), ("dist.get_world_size()", Need.RANKS), ("len(mesh)", None)],
)
def test_an_attribute_that_was_asked_of_the_topology_is_a_count(sources, source, need):
    tree = sources(
        "class Stack:\n"
        f"    def __init__(self, mesh): self.parts, self.name = {source}, ''\n"
        "    def split(self, x): return x.reshape(self.parts, -1)\n"
        "    def double(self, x): return x * self.scale"
    )
    found = {
        each.name: (each.need, each.need_of_class)
        for each in watched_functions(tree, None, {"module.py": None})
    }
    assert found.get("Stack.split") == (need and (Need.COUNT, need))
    assert "Stack.double" not in found


@pytest.mark.parametrize(
    ("body", "needs_hosts"),
    [
        ("if config.num_nodes > 1: dist.all_reduce(x)", True),
        ("return dist.new_subgroups(int(os.environ['LOCAL_WORLD_SIZE']))", True),
        ("dist.all_reduce(x); print(config.num_nodes * 8)", False),
        ("return x // (config.num_nodes * config.num_gpus)", False),
    ],
)
def test_a_collective_that_goes_by_the_number_of_hosts_must_run_on_several(sources, body, needs_hosts):
    (found,) = watched_functions(sources(f"def f(x, config):\n    {body}"), None, {"module.py": None})
    assert found.needs_hosts is needs_hosts


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("env.rank", "env.local_rank", (True, False)),
        ("== 0", "== 1", (False, False)),
        ("state.write()", "state.write(slice(env.local_rank, None, 2))", (True, False)),
        ("dist.barrier()", "pass", (False, True)),
        ("dist.barrier()", "wait()", (False, False)),
    ],
)
def test_an_edit_may_need_hosts_or_take_a_collective_out(repo, old, new, found):
    code = """
        import torch.distributed as dist
        def save(env, state):
            if env.rank == 0:
                state.write()
            dist.barrier()
        def wait():
            dist.monitored_barrier()
    """
    repo.commit({"saving.py": code})
    repo.write({"saving.py": code.replace(old, new)})
    (function,) = functions_to_watch(read_change(repo.root, repo.root, [], "main", Policy()), Policy())
    assert (function.needs_hosts, function.lost_a_collective) == found


@pytest.mark.parametrize("local", ["env.local_rank", "int(os.environ.get('LOCAL_RANK', 0))"])
def test_an_edit_that_stops_going_by_the_local_rank_needs_hosts(repo, local):
    code = "import torch.distributed as dist\ndef save(env):\n    if %s == 0: write()\n    dist.barrier()\n"
    repo.commit({"saving.py": code % local})
    repo.write({"saving.py": code % "dist.get_rank()"})
    (function,) = functions_to_watch(read_change(repo.root, repo.root, [], "main", Policy()), Policy())
    assert function.needs_hosts


@pytest.mark.parametrize(
    ("line", "needs_hosts"),
    [
        ("dist.init_process_group(rank=env.local_rank)", True),
        ("rank = int(os.environ['LOCAL_RANK']); dist.init_process_group(rank=rank)", True),
        ("dist.init_process_group(rank=env.rank, device_id=env.local_rank)", False),
    ],
)
def test_the_local_rank_in_the_place_of_a_rank_needs_hosts(repo, line, needs_hosts):
    code = "import torch.distributed as dist\ndef join(env):\n    %s\n"
    repo.commit({"joining.py": code % "dist.init_process_group(rank=env.rank)"})
    repo.write({"joining.py": code % line})
    (function,) = functions_to_watch(read_change(repo.root, repo.root, [], "main", Policy()), Policy())
    assert function.needs_hosts is needs_hosts


@pytest.mark.parametrize(("name", "needs_hosts"), [("part-{local_rank}", True), ("cuda:{local_rank}", False)])
def test_a_name_made_from_the_local_rank_needs_hosts_unless_it_is_a_devices(repo, name, needs_hosts):
    code = "import torch.distributed as dist\ndef save(local_rank):\n    dist.broadcast(load(f'%s'), 0)\n"
    repo.commit({"saving.py": code % "part"})
    repo.write({"saving.py": code % name})
    (function,) = functions_to_watch(read_change(repo.root, repo.root, [], "main", Policy()), Policy())
    assert function.needs_hosts is needs_hosts


def test_an_offset_by_the_local_rank_needs_hosts(repo):
    code = "def first_row(world, rows):\n    return rows * world.%s\n"
    repo.commit({"rows.py": code % "rank"})
    repo.write({"rows.py": code % "local_rank"})
    (function,) = functions_to_watch(read_change(repo.root, repo.root, [], "main", Policy()), Policy())
    assert function.needs_hosts


@pytest.mark.parametrize(
    ("body", "names"), [("return x.tp / (x.tp + x.fp)", []), ("return x.size // x.tp", ["f"])]
)
def test_true_positives_are_no_count(sources, body, names):
    assert watched(sources, body) == names
