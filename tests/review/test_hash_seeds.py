"""Ranks that go through a set, each in the order that its own hash seed gives."""

import pytest

from bot.diagnose.hash_seeds import edited_files_with_sets, vary_hash_seeds
from bot.model import Level, Location, Status
from bot.policy import Policy
from bot.run.requests import carry_out
from bot.run.results import Grid, Run, RunResult, not_run
from bot.run.topology import Topology
from bot.selection.change import read_change
from tests.projects import places, review

METRICS = """
    import torch
    import torch.distributed as dist

    def summed(first, second):
        totals = {}
        for name in sorted({*first, *second}):
            totals[name] = torch.tensor(first.get(name, 0) + second.get(name, 0))
            dist.all_reduce(totals[name])
        return totals
"""
TEST = """
    import torch.distributed as dist
    import torch.multiprocessing as mp
    from metrics import summed

    def check(rank, store):
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        values = {name: at for at, name in enumerate("abcdefgh")}
        assert summed(values, {}) == {name: 2 * each for name, each in values.items()}

    def test_summed(tmp_path):
        mp.spawn(check, (tmp_path / "store",), 2)
"""


ONE_RANK = """
    import torch.distributed as dist
    from metrics import summed

    def test_summed():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        values, size = {name: at for at, name in enumerate("abcdefgh")}, dist.get_world_size()
        assert summed(values, {}) == {name: size * each for name, each in values.items()}
"""


@pytest.mark.slow
@pytest.mark.parametrize("test", [TEST, ONE_RANK], ids=["spawned", "lifted"])
def test_collectives_in_the_order_of_a_set_are_an_error(repo, test):
    change = {"metrics.py": METRICS.replace("sorted({*first, *second})", "{*first, *second}")}
    report = review(repo, {"metrics.py": METRICS, "test_metrics.py": test}, change, counts="1,2")
    assert places(report) == [(Level.ERROR, "metrics.py:6")]
    assert report.findings[0].failing_topologies == ("2 devices with unequal hash seeds",)
    assert "go through a set in different orders" in report.findings[0].message


LABELS = """
    import torch.distributed as dist

    def names(rows):
        found = [sorted(set(rows))]
        return found[0]
"""
TRAIN = """
    import torch
    import torch.distributed as dist
    from labels import names

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    rows, inputs = [*"abcdefgh" * 4], torch.randn(32, 3)
    known = names(rows)
    data = torch.utils.data.TensorDataset(inputs, torch.tensor([known.index(each) for each in rows]))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 8))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in torch.utils.data.DataLoader(data, 4, sampler=torch.utils.data.DistributedSampler(data)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "expected"),
    [("", [(Level.ERROR, "labels.py:4")]), ("; dist.broadcast_object_list(found)", [])],
    ids=["each rank's order", "the first rank's order"],
)
def test_labels_must_have_the_same_ids_on_all_ranks(repo, more, expected):
    config = "scripts: [{run: 'torchrun --nproc-per-node {count} train.py'}]"
    files = {"labels.py": LABELS, "train.py": TRAIN, ".github/ranksweep.yml": config}
    change = {"labels.py": LABELS.replace("[sorted(set(rows))]", f"[list(set(rows))]{more}")}
    report = review(repo, files, change, counts="1,2")
    assert places(report) == expected
    assert any(each.judged.get("hash seeds") is (not expected) for each in report.training)


@pytest.mark.slow
def test_in_new_code_the_warning_is_on_the_set(repo):
    config = "scripts: [{run: 'torchrun --nproc-per-node {count} train.py'}]"
    files = {"labels.py": LABELS.replace("sorted", "list"), "train.py": TRAIN}
    report = review(repo, {}, {**files, ".github/ranksweep.yml": config}, counts="1,2")
    assert places(report) == [(Level.WARNING, "labels.py:4")]


def test_each_process_that_a_test_starts_can_have_its_own_seed_and_the_same_in_every_run(repo):
    test = """
        import subprocess, sys

        def hashed(**env):
            command = [sys.executable, "-c", "print(hash('a'))"]
            return subprocess.check_output(command, **env)

        def test_seeds():
            assert [hashed(), hashed()] == [hashed(env={"PYTHONHASHSEED": seed}) for seed in "12"]
    """
    repo.write({"test_seeds.py": test, ".github/ranksweep.yml": "env: {PYTHONHASHSEED: random}"})
    assert [*repo.report("--counts", "1").tests[0].outcomes.values()] == ["passed"]


@pytest.mark.parametrize(
    ("old", "new", "is_due"),
    [
        ("list(a)", "list(set(a))", True),
        ("list(a)", "[*{each for each in a}]", True),
        ("list(a)", "a.keys() - b", True),
        ("sorted(a)", "list(a)", True),
        ("list(a)", "sorted(a)", False),
        ("list(a)", "sorted(set(a)), len({*b})", False),
        ("list(a)", "sorted(set(a), key=len)", True),
        ("list(a)", "a in {1, 2} or set(a) <= b", False),
    ],
)
def test_only_a_change_that_may_go_through_a_set_is_tried_so(repo, old, new, is_due):
    text = "def other(a):\n    return set(a)\n\n\ndef edited(a, b):\n    return %s\n"
    repo.commit({"keys.py": text % old})
    repo.git("switch", "-qc", "change")
    repo.commit({"keys.py": text % new})
    change = read_change(repo.root, repo.root, (), None, Policy())
    assert edited_files_with_sets(change) == ({"keys.py"} if is_due else set())


def test_a_run_that_gets_no_time_is_listed_only_for_the_tests_that_it_was_for(repo):
    repo.commit({"metrics.py": "", "test_it.py": TEST})
    repo.write({"metrics.py": METRICS.replace("sorted", "list")})
    change = read_change(repo.root, repo.root, [], "HEAD", Policy())
    with_ranks = RunResult(status=Status.PASSED, ranks=(4,), ran=(Location("metrics.py", 4),))
    results = {"test_it.py::ranks": with_ranks, "test_it.py::alone": RunResult(status=Status.PASSED)}
    grid = Grid({Topology(4): Run(results, defined=dict.fromkeys(results, Location("test_it.py", 1)))})

    def run(requests, budget):
        return Grid({each.topology: Run(files={"test_it.py": not_run("no time")}) for each in requests})

    carry_out(vary_hash_seeds(grid, change.selection.entries, change), run, None)
    assert [[each.why for each in grid.row(test).values()] for test in results] == [["", "no time"], [""]]


ON_JAX_HOSTS = """
    import jax, numpy as np
    from labels import names

    rows, inputs = [*"abcdefgh" * 2], np.random.default_rng(0).normal(size=(16, 3))
    ids = np.array([names(rows).index(each) for each in rows])
    by_row = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
    own = np.array_split(np.arange(16), jax.process_count())[jax.process_index()]
    batch = jax.make_array_from_process_local_data(by_row, (inputs[own], ids[own]))

    @jax.jit
    def step(table, x, ids):
        return table - jax.grad(lambda table: ((table[ids] - x) ** 2).mean())(table)

    table = np.zeros((8, 3), "float32")
    for _ in range(2):
        table = step(table, *batch)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "expected"), [("list", [(Level.ERROR, "labels.py:2")]), ("sorted", [])], ids=["own", "sorted"]
)
def test_labels_must_have_the_same_ids_on_all_hosts_of_jax(repo, order, expected):
    labels = "def names(rows):\n    return sorted(dict.fromkeys(rows))\n"
    files = {"labels.py": labels, "train.py": ON_JAX_HOSTS}
    files[".github/ranksweep.yml"] = "scripts: [{run: python train.py}]\nprobe_counts: []"
    change = {"labels.py": f"def names(rows):\n    found = set(rows)\n    return {order}(found)\n"}
    repo.searches = True
    report = review(repo, files, change, counts="1,4")
    assert all(each.fix.verified for each in report.findings)
    assert places(report) == expected
    assert any(each.judged.get("hash seeds") is (not expected) for each in report.training)
