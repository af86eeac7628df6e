"""Tests that are written for one topology, run on others."""

import pytest

from bot.model import Kind, Level, Status
from tests.conftest import Repo
from tests.projects import outcomes, places, review

LIBRARY = """
    import os, time, torch
    import torch.distributed as dist


    class Sliced(torch.nn.Module):
        def __init__(self, weights, bias):
            super().__init__()
            self.own = torch.nn.Parameter(weights.chunk(dist.get_world_size())[dist.get_rank()])
            self.bias = bias

        def forward(self):
            total = self.own.sum().detach() + self.bias
            dist.all_reduce(total)
            return total


    def summed(x):
        if dist.is_initialized():
            dist.all_reduce(x)
        return x


    def own_item(store, size):
        dist.init_process_group("gloo", f"file://{store}", rank=0, world_size=size)
        try:
            return ([1] * size)[dist.get_rank()]
        finally:
            dist.destroy_process_group()


    def place_in_mesh(size):
        return [0][dist.device_mesh.init_device_mesh("cpu", (size,)).get_coordinate()[0]]


    def joined_if_launched():
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            dist.init_process_group("gloo")
        return summed(torch.zeros(1))


    def log(file):
        dist.barrier()
        if not dist.get_rank():
            time.sleep(0.3)
            file.write_text("done")


    def rank_sum():
        return summed(torch.tensor(dist.get_rank())).item()


    def other_rank():
        return (dist.get_rank() + 1) % dist.get_world_size()
"""
ONE_RANK = """
    import pytest, torch
    import torch.distributed as dist
    import library

    @pytest.fixture
    def group(tmp_path):
        dist.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
        yield
        dist.destroy_process_group()

    def test_bias(group):
        assert library.Sliced(torch.ones(4, device="cuda:0"), 1)() == 5

    def test_no_bias(group, tmp_path):
        (tmp_path / str(dist.get_rank())).touch()
        assert library.Sliced(torch.ones(4, device="cuda:0"), 0)() == 4
        assert (tmp_path / "0").exists() and len([*tmp_path.glob("?")]) == dist.get_world_size()

    def test_told_its_size(tmp_path):
        assert library.own_item(tmp_path / "store", 1) == 1

    def test_told_its_mesh(group):
        assert library.place_in_mesh(1) == 0

    def test_reads_the_log(group, tmp_path):
        library.log(tmp_path / "log")
        assert (tmp_path / "log").read_text() == "done"

    def test_own_group():
        assert library.joined_if_launched() == 0

    def test_copies():
        assert library.summed(torch.ones(1)) == 1
"""
TWO_RANKS = """
    import pytest, torch
    import torch.distributed as dist
    import library

    def work(rank, size, store, case):
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
        if case == "left":
            assert library.other_rank() == (rank - 1) % size
        if case == "for_two":
            assert library.rank_sum() == 1
        assert library.rank_sum() == sum(range(size))

    def launch(folder, case, world_size=2):
        given = world_size, folder / "store", case
        torch.multiprocessing.start_processes(work, given, world_size, start_method="fork")

    def test_left(tmp_path):
        launch(tmp_path, "left")

    def test_one_child(tmp_path):
        launch(tmp_path, "any", 1)

    def test_for_two(tmp_path):
        launch(tmp_path, "for_two")

    @pytest.mark.parametrize("num_gpus", [2])
    def test_any(tmp_path, num_gpus):
        launch(tmp_path, "any", num_gpus)
"""
WORKERS = """
    import os, pytest, torch
    import torch.distributed as dist

    def test_workers(worker_id):
        rank, size = int(worker_id.replace("master", "gw0")[2:]), int(os.environ.get("WORLD_SIZE", 1))
        dist.init_process_group("gloo", "tcp://127.0.0.1:1234", rank=rank, world_size=size)
        dist.barrier()
        dist.destroy_process_group()

    STORES = []

    @pytest.mark.parametrize("port", [1235, 1236])
    def test_own_store(worker_id, port):
        rank, size = int(worker_id.replace("master", "gw0")[2:]), int(os.environ.get("WORLD_SIZE", 1))
        STORES.append(dist.TCPStore("127.0.0.1", port, size, not rank, multi_tenant=True))
        dist.init_process_group("gloo", store=STORES[-1], rank=rank, world_size=size)
        assert STORES[-1].add(f"visits of {rank}", 1) == 1
        dist.barrier()
        dist.destroy_process_group()

    def test_one_rank_twice():
        size = int(os.environ.get("WORLD_SIZE", 1))
        dist.init_process_group("gloo", "tcp://127.0.0.1:1234", rank=0, world_size=size)
        dist.destroy_process_group()
"""
SCRIPT = """
    import torch.distributed as dist

    dist.init_process_group("gloo")
    assert dist.get_rank() < 2
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    change = {
        "library.py": LIBRARY,
        "test_one.py": ONE_RANK,
        "test_two.py": TWO_RANKS,
        "test_workers.py": WORKERS,
    }
    repo = Repo(tmp_path_factory.mktemp("varied") / "repo")
    base = {".github/ranksweep.yml": "probe_counts: []"}
    return review(
        repo, base, change | {"test_script.py": SCRIPT}, counts="1,2,4", PYTEST_PLUGINS="xdist.plugin"
    )


def test_only_an_assertion_that_must_hold_at_every_size_is_a_finding(report):
    assert {
        each.tests: (each.level, each.passing_counts, each.failing_counts) for each in report.findings
    } == {
        ("test_one.py::test_bias",): (Level.ERROR, (1,), (2, 4)),
        ("test_two.py::test_left",): (Level.ERROR, (2,), (4,)),
        ("test_script.py::script",): (Level.ERROR, (1, 2), (4,)),
    }


@pytest.mark.parametrize(
    "test",
    [
        "test_no_bias",
        "test_own_group",
        "test_reads_the_log",
        "test_any[2]",
        "test_own_store[1236]",
        "test_workers",
    ],
)
def test_sound_tests_pass_on_four_ranks(report, test):
    assert outcomes(report)[test][4] is Status.PASSED


def test_a_test_that_holds_only_at_its_own_size_is_listed(report):
    assert {item.what.rpartition("::")[2]: item.why.partition(":")[0] for item in report.unchecked} == {
        # No test runs these to their end on several ranks.
        "own_item at library.py:23": "lines 24, 26 and 28 ran only on one device, as in test_one.py",
        "place_in_mesh at library.py:31": "line 32 ran only on one device, as in test_one.py",
        "test_copies": "it holds only for 1 rank",
        "test_told_its_size": "it holds only for 1 rank",
        "test_told_its_mesh": "it holds only for 1 rank",
        "test_one_child": "it always starts 1 rank, and was never tried with others (on 2 and 4 devices)",
        "test_for_two": "it holds only for 2 ranks",
        "test_one_rank_twice": "its ranks could not be started",
    }


@pytest.mark.slow
def test_what_the_base_passes_on_more_ranks_is_a_finding_with_a_verified_fix(repo):
    library = """
        import torch.distributed as dist

        def mean(x):
            if dist.is_initialized():
                dist.all_reduce(x, dist.ReduceOp.MAX)
            return x
    """
    test = "import library, torch\n\ndef test_it():\n    assert library.mean(torch.ones(1)) == 1\n"
    repo.searches = True
    change = {"library.py": library.replace("MAX", "SUM")}
    report = review(repo, {"library.py": library, "test_it.py": test}, change, counts="1,2")
    assert (places(report), report.findings[0].fix.verified) == ([(Level.ERROR, "library.py:5")], True)


def test_jax_tests_run_as_one_process_for_each_host(repo):
    library = """
        import jax, numpy

        def doubled(x):
            return jax.pmap(lambda row: 2 * row)(x.reshape(jax.device_count(), -1))

        def total():
            return jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(numpy.ones(jax.local_device_count()))[0]
    """
    tests = """
        import jax, library, numpy

        def test_doubled():
            assert library.doubled(numpy.ones(4)).sum() == 8

        def test_for_one_host():
            assert library.total() == jax.local_device_count()

        def test_for_several():
            jax.distributed.initialize()
            assert library.total() == jax.device_count() > jax.local_device_count()

        def test_for_three():
            jax.distributed.initialize()
            assert jax.process_count() == 3
    """
    report = review(
        repo,
        {".github/ranksweep.yml": "hosts: 2\nprobe_counts: []"},
        {"library.py": library, "test_it.py": tests},
    )
    (found,) = report.findings
    assert (found.kind, found.evidence, str(found.location)) == (
        Kind.FAILS_AT_SCALE,
        "reproduced",
        "library.py:4",
    )
    assert [[*test.topologies.values()] for test in report.tests] == [["failed"], ["not-run"], ["passed"], []]
    (why,) = (each.why for each in report.unchecked if each.what.endswith("test_for_three"))
    assert why.startswith("it needs several JAX processes: ")
    assert why.endswith(" 2 devices it fails with AssertionError: assert 2 == 3 at test_it.py:15")


RINGS = """
    import torch
    import torch.distributed as dist

    class Ring:
        def __init__(self):
            self.members = dist.get_process_group_ranks(dist.group.WORLD)
            self.rank, self.size = dist.get_rank(), dist.get_world_size()

    def mean(x, ring):
        own = x.chunk(ring.size)[ring.rank].mean()
        dist.all_reduce(own)
        return own / ring.size

    def total(x):
        own = x.chunk(dist.get_world_size())[dist.get_rank()].sum()
        dist.all_reduce(own)
        return own

    def copies(x):
        dist.all_reduce(x)
        return x

    def across(x, num_nodes):
        if num_nodes > 1:
            x = x + 0
        dist.broadcast(x, 0)
        return x
"""
RING_TESTS = """
    import torch
    import torch.distributed as dist
    import library

    def work(rank, size, store):
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
        assert library.mean(torch.arange(8.0).sqrt(), library.Ring()).shape == ()

    def test_two(tmp_path, world_size=2):
        given = world_size, tmp_path / "store"
        torch.multiprocessing.start_processes(work, given, world_size, start_method="fork")

    def test_total(group):
        assert library.total(torch.arange(8.0)).shape == ()

    def test_copies(group):
        assert library.copies(torch.ones(2)).shape == (2,)

    def test_across(group):
        assert library.across(torch.ones(1), 1) == 1
"""


@pytest.fixture(scope="module")
def of_values(tmp_path_factory):
    changed = RINGS.replace("own / ring.size", "own / 2").replace("rank()].sum()", "rank()].sum() + 1")
    changed = changed.replace("all_reduce(x)", "all_reduce(x, async_op=False)").replace("x, 0)", "x, src=0)")
    base = {
        ".github/ranksweep.yml": "probe_counts: []",
        "conftest.py": ONE_RANK.partition("    def test_bias")[0].replace("nccl", "gloo"),
        "library.py": RINGS,
        "test_it.py": RING_TESTS,
    }
    return review(Repo(tmp_path_factory.mktemp("values") / "repo"), base, {"library.py": changed})


@pytest.mark.slow
def test_the_values_of_added_ranks_are_compared(of_values):
    assert {each.tests: (each.level, each.kind, each.failing_counts) for each in of_values.findings} == {
        ("test_it.py::test_two",): (Level.ERROR, Kind.MISMATCH, (4,)),
        ("test_it.py::test_total",): (Level.ERROR, Kind.MISMATCH, (4,)),
    }


@pytest.mark.slow
def test_neither_a_shape_nor_one_host_vouches_for_a_collective(of_values):
    gaps = {each.name: each.gap for each in of_values.coverage if each.gap}
    assert gaps.keys() == {"copies", "across"}
    assert "no test of it asserts a value" in gaps["copies"]
    assert "the number of hosts, and ran on one only" in gaps["across"]


@pytest.mark.slow
def test_a_plain_function_that_comes_to_read_a_sharded_array_fails_on_hosts(repo):
    library = """
        import jax, numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

        def place(rows):
            sharding = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), P("data"))
            return jax.make_array_from_callback(rows.shape, sharding, rows.__getitem__)

        def total(array):
            return float(array.sum())
    """
    test = (
        "import numpy\nfrom library import *\n\ndef test_it():\n    assert total(place(numpy.ones(8))) == 8\n"
    )
    change = {"library.py": library.replace("array.sum()", "np.asarray(array).sum()")}
    report = review(repo, {"library.py": library, "test_it.py": test}, change)
    assert (places(report), report.findings[0].passing_counts) == ([(Level.ERROR, "library.py:9")], (1,))
    assert outcomes(report)["test_it"][4] is Status.PASSED


@pytest.mark.slow
def test_new_code_that_reads_an_array_of_other_hosts_is_a_gap(repo):
    library = """
        import jax, numpy

        def spread(rows):
            by_row = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
            return jax.make_array_from_callback(rows.shape, by_row, rows.__getitem__)

        def largest(rows):
            return numpy.asarray(spread(rows)).max()
    """
    test = "import library, numpy\n\ndef test_it():\n    assert library.largest(numpy.arange(4)) == 3\n"
    report = review(repo, {}, {"library.py": library, "test_it.py": test}, counts="1,4")
    assert [(each.gap, each.why.partition(":")[0]) for each in report.unchecked] == [
        (True, "changed code reads an array of other hosts")
    ]


EXCHANGE = """
    import torch
    import torch.distributed as dist

    def largest(value):
        dist.all_reduce(value, dist.ReduceOp.MAX)
        return value

    def of_pairs(value):
        for level in range((dist.get_world_size() - 1).bit_length()):
            if (peer := dist.get_rank() ^ (1 << level)) < dist.get_world_size():
                sent, other = dist.isend(value, peer), torch.empty_like(value)
                dist.recv(other, peer)
                sent.wait()
                value = value.maximum(other)
        return value
"""
ON_TWO_RANKS = """
    import torch
    import torch.distributed as dist
    from library import largest

    def work(rank, world_size, store):
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world_size)
        found = largest(torch.tensor([rank]))
        dist.barrier()
        assert found.item() + 1 == world_size

    def test_it(tmp_path):
        world_size = 2
        torch.multiprocessing.spawn(work, (world_size, tmp_path / "store"), world_size)
"""


def reducing(repo, line, test=ON_TWO_RANKS):
    change = {
        "library.py": EXCHANGE.replace("dist.all_reduce(value, dist.ReduceOp.MAX)", line),
        "test_it.py": test,
    }
    return review(repo, {"library.py": EXCHANGE, "test_it.py": ON_TWO_RANKS}, change, counts="1,2,4")


@pytest.mark.slow
def test_a_test_of_two_ranks_shows_an_exchange_that_needs_a_power_of_two(repo):
    (found,) = reducing(repo, "value = of_pairs(value)").findings
    assert (found.level, found.failing_counts, found.passing_counts) == (Level.WARNING, (3,), (2, 4))


@pytest.mark.slow
@pytest.mark.parametrize(("added", "levels"), [("found + 1 == ones", [Level.ERROR]), ("world_size == 2", [])])
def test_an_assertion_that_the_change_adds_counts_if_the_old_library_passes_it(repo, added, levels):
    test = ON_TWO_RANKS.replace("dist.barrier()", f"dist.all_reduce(ones := torch.ones(1)); assert {added}")
    assert [each.level for each in reducing(repo, "dist.broadcast(value, 1)", test).findings] == levels


SCALING = """
    import jax, numpy

    ROWS = numpy.arange(8.0)

    def centred():
        own = ROWS.reshape(jax.process_count(), -1)[jax.process_index()]
        by_row = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
        rows = jax.make_array_from_process_local_data(by_row, own)
        return jax.jit(lambda rows, mean: (rows - mean).var())(rows, %s)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mean", "lines"),
    [
        ("own.mean()", [9]),
        ("jax.make_array_from_process_local_data(by_row.update(spec=jax.P()), own[:1])", [9]),
        ("ROWS.mean()", []),
        ("numpy.uint32(jax.process_index())", []),
        ("numpy.random.default_rng().random()", []),
    ],
)
def test_hosts_must_give_the_same_values_for_what_they_share(repo, mean, lines):
    test = "import library\n\ndef test_it():\n    assert library.centred() > 0\n"
    report = review(repo, {}, {"library.py": SCALING % mean, "test_it.py": test})
    assert report.tests[0].topologies == {"2 hosts \N{MULTIPLICATION SIGN} 2 devices": Status.PASSED}
    assert [each.line for each in report.findings if "the copies of an array differ" in each.message] == lines


GATHERING = """
    import jax, numpy
    from jax.experimental.multihost_utils import process_allgather

    def scores(rows):
        return process_allgather(numpy.arange(rows)[jax.process_index() :: jax.process_count()], tiled=True)

    def report(steps):
        mesh = jax.sharding.Mesh(jax.devices(), "data")
        rows = jax.device_put(numpy.ones(8), jax.NamedSharding(mesh, jax.P("data")))
        centre = jax.jit(lambda rows: rows - rows.mean())
        for step in range(steps):
            rows = centre(rows)
            if step == 2 and jax.process_index() == 0:
                process_allgather(rows, tiled=True)
        return steps
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("len(library.scores(9))", "rank 0 waits in process_allgather of 5 elements at library.py:5; rank 1"),
        ("library.report(99)", "rank 1 waits in a computation of all hosts at library.py:12"),
    ],
    ids=["unequal sizes", "one waits in a compiled call"],
)
def test_hosts_that_do_not_gather_alike_hang(repo, call, said):
    test = f"import library\n\ndef test_it():\n    assert {call} > 8\n"
    report = review(repo, {}, {"library.py": GATHERING, "test_it.py": test}, "--no-fix-search")
    (found,) = (each for each in report.findings if each.tests)
    assert (found.kind, said in found.message) == ("hang", True), found.message


@pytest.mark.slow
def test_arrays_that_hosts_load_in_any_order_are_not_taken_for_each_other(repo):
    library = """
        import asyncio, jax, numpy

        async def load(value):
            await asyncio.sleep(0.1 * (value == jax.process_index()))
            everywhere = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P())
            return jax.make_array_from_callback((2,), everywhere, lambda _: numpy.full(2, value, "float32"))

        async def restore():
            return await asyncio.gather(load(0), load(1))
    """
    test = "import asyncio, library\ndef test_it(): assert asyncio.run(library.restore())[1].sum() == 2"
    report = review(repo, {}, {"library.py": library, "test_it.py": test})
    assert (report.findings, [*report.tests[0].topologies.values()]) == ((), [Status.PASSED])
