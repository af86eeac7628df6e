"""Faults at counts and in groups that neither the config nor the tests ask for, judged by the base commit."""

import pytest

from bot.model import Level
from tests.projects import places, review

SHARES = """
    from devices import count

    def rounds():
        return len(range(1, count()))
"""
ROUNDS_TEST = """
    import devices, library

    def test_it():
        assert library.rounds() == devices.count() - 1
"""


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("return 2 ** (count() - 1).bit_length() - 1", [(Level.WARNING, "library.py:4")]),
        ("assert count() != 3\n        return count() - 1", []),
    ],
    ids=["wrong there", "refused there"],
)
def test_a_change_that_breaks_only_the_probe_count(repo, body, found):
    change = {"library.py": SHARES.replace("return len(range(1, count()))", body)}
    assert places(review(repo, {"library.py": SHARES, "test_it.py": ROUNDS_TEST}, change)) == found


def test_a_failure_at_the_probe_count_that_the_base_has_too_is_not_mentioned(repo):
    wrong = SHARES.replace("len(range(1, count()))", "2 ** (count() - 1).bit_length() - 1")
    report = review(
        repo,
        {"library.py": wrong, "test_it.py": ROUNDS_TEST},
        {"library.py": wrong.replace("2 **", "(1 + 1) **")},
    )
    assert (report.verdict, report.findings, report.unchecked) == ("passed", (), ())


@pytest.mark.parametrize(
    ("key", "failing"), [("str", [(16,)]), ("lambda each: int(each.name)", [])], ids=["as text", "as numbers"]
)
def test_an_edit_that_sorts_file_names_is_tried_with_a_rank_10(repo, key, failing):
    library = """
        def load(folder):
            files = [folder / str(at) for at in range(len([*folder.iterdir()]))]
            return [int(each.read_text()) for each in files]
    """
    test = """
        import pytest, library

        @pytest.mark.parametrize("world_size", [2])
        def test_it(tmp_path, world_size):
            for rank in range(world_size):
                (tmp_path / str(rank)).write_text(str(rank))
            assert library.load(tmp_path) == [*range(world_size)]
    """
    listed = library.replace(library.splitlines()[2].strip(), f"files = sorted(folder.iterdir(), key={key})")
    report = review(repo, {"library.py": library, "test_it.py": test}, {"library.py": listed}, counts="1,8")
    assert [each.failing_counts for each in report.findings] == failing


def test_a_test_that_takes_all_devices_keeps_its_passes_beside_a_failure_with_a_rank_10(repo):
    library = "import os\n\ndef ranks(folder):\n    return sorted(map(int, os.listdir(folder)))\n"
    test = """
        import devices, library

        def test_it(tmp_path):
            for rank in range(devices.count()):
                (tmp_path / str(rank)).touch()
            assert library.ranks(tmp_path) == [*range(devices.count())]
    """
    change = {
        "library.py": library.replace(
            "sorted(map(int, os.listdir(folder)))", "[*map(int, sorted(os.listdir(folder)))]"
        )
    }
    (found,) = review(repo, {"library.py": library, "test_it.py": test}, change, counts="1,8").findings
    assert (found.level, found.passing_counts, found.failing_counts) == (Level.WARNING, (1, 8), (16,))


def test_a_number_of_stages_is_raised_for_any_edited_function(repo):
    library = "def warm_up(stages, batches):\n    return min(stages - 1, batches)\n"
    test = """
        import pytest, library

        @pytest.mark.parametrize("num_stages", [1, 2])
        def test_it(num_stages):
            assert library.warm_up(num_stages, 2) <= 2
    """
    change = {"library.py": library.replace("min(stages - 1, batches)", "stages - 1")}
    report = review(repo, {"library.py": library, "test_it.py": test}, change)
    assert places(report) == [(Level.ERROR, "library.py:2")]


GROUPS = """
    import torch
    import torch.distributed as dist

    def groups(tp_size):
        return dist.new_subgroups(tp_size)[0]

    def mean(x, tp_group):
        dist.all_reduce(x, group=tp_group)
        return x / tp_group.size()

    def largest(x, tp_group):
        dist.all_reduce(x, dist.ReduceOp.MAX, group=tp_group)
        return x

    def total(x, tp_group):
        dist.all_reduce(x, group=tp_group)
        return x
"""
GROUPS_TESTS = """
    import pytest, torch, library
    import torch.distributed as dist

    @pytest.fixture(scope="module")
    def group():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        yield library.groups(tp_size=1)
        dist.destroy_process_group()

    def test_mean(group):
        assert library.mean(torch.ones(1), group) == 1

    def test_largest(group):
        assert library.largest(torch.ones(1), group) == 1

    def test_total(group):
        assert library.total(torch.ones(1), group) == 1
"""


@pytest.mark.slow
def test_a_group_of_one_in_a_lifted_test_gets_all_ranks_or_is_a_gap(repo):
    repo.searches = True
    changed = GROUPS.replace("x, group=tp_group", "x, dist.ReduceOp.SUM, tp_group").replace(
        "MAX, group=", "MAX, "
    )
    changed = changed.replace("x / tp_group.size()", "x / 1")
    report = review(repo, {"library.py": GROUPS, "test_it.py": GROUPS_TESTS}, {"library.py": changed})
    (found,) = report.findings
    assert (str(found.location), found.failing_topologies) == ("library.py:9", ("4 devices, tp_size=4",))
    gaps = {each.name: each.gap.partition(", as in")[0] for each in report.coverage}
    assert gaps == {"mean": "", "largest": "", "total": "line 16 ran only with one rank in `tp_group`"}


GATHERING = """
    import torch
    import torch.distributed as dist
    from torch.distributed.nn import all_gather

    def gather(x):
        return torch.cat(all_gather(x))

    def loss(x, y):
        if not dist.is_initialized():
            return torch.nn.functional.cross_entropy(x @ y.T, torch.arange(len(x)))
        labels = torch.arange(len(x)) + dist.get_rank() * len(x)
        return torch.nn.functional.cross_entropy(x @ gather(y).T, labels)
"""
WITHOUT_GRADIENT = "p = [*all_gather(x.detach())]; p[dist.get_rank()] = x; return torch.cat(p)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "found"),
    [(WITHOUT_GRADIENT, [(Level.WARNING, "library.py:6")]), ("return torch.vstack(all_gather(x))", [])],
    ids=["lost", "kept"],
)
def test_the_gradient_through_a_gathering_is_compared_with_the_bases(repo, body, found):
    test = """
        import torch, library

        def test_it():
            x, y = (torch.randn(3, 4, requires_grad=True) for _ in range(2))
            library.loss(x, y).backward()
            assert y.grad.any()
    """
    repo.searches = True
    change = {"library.py": GATHERING.replace("return torch.cat(all_gather(x))", body)}
    report = review(repo, {"library.py": GATHERING, "test_it.py": test}, change)
    assert places(report) == found
    assert not any(each.fix is None for each in report.findings)


EVALUATION = """
    import logging, time
    import torch, torch.distributed as dist

    dist.init_process_group("gloo")
    rows = torch.arange(10.0)
    own = rows[dist.get_rank() :: dist.get_world_size()]
    sums = torch.stack([own.sum(), torch.tensor(len(own))])
    dist.all_reduce(sums)
    logging.warning("score %.3f at %f, own %d", sums[0] / sums[1], time.time() % 1, len(own))
"""


@pytest.mark.parametrize(
    ("length", "found"),
    [
        ("-(-10 // dist.get_world_size())", [(Level.WARNING, "score.py:7")]),
        pytest.param("own.numel()", [], marks=pytest.mark.slow),
    ],
    ids=["counts padding", "sound"],
)
def test_a_script_that_no_longer_prints_the_same_at_each_count(repo, length, found):
    base = {"score.py": EVALUATION, ".github/ranksweep.yml": "scripts: [{run: torchrun score.py, steps: 0}]"}
    report = review(repo, base, {"score.py": EVALUATION.replace("tensor(len(own))", f"tensor({length})")})
    assert places(report) == found
    assert all("`score` as 4.5 on 1 device, and as 3.75 on 4" in each.message for each in report.findings)


def test_a_lifted_test_that_writes_its_own_input_is_judged(repo):
    library = """
        import torch, torch.distributed as dist

        def total(path):
            rank, size = dist.get_rank(), dist.get_world_size()
            found = torch.tensor(sum(map(int, path.read_text().split()[rank * max(1, size - 1) :: size])))
            dist.all_reduce(found)
            return found
    """
    test = """
        import library, time, torch.distributed as dist

        ROWS = range(40)

        def test_it(tmp_path):
            dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
            with open(tmp_path / "rows", "w") as file:
                time.sleep(0.1 * dist.get_rank())
                file.write(" ".join(map(str, ROWS)))
            assert library.total(tmp_path / "rows") == sum(ROWS)
    """
    report = review(repo, {}, {"library.py": library, "test_it.py": test}, counts="1,2,4")
    assert [(each.path, each.failing_counts) for each in report.findings] == [("library.py", (4,))]


@pytest.mark.slow
def test_a_script_with_groups_by_host_is_tried_on_two_although_its_numbers_change_everywhere(repo):
    script = """
        import os, torch, torch.distributed as dist

        def on_host():
            return dist.new_subgroups(int(os.environ["LOCAL_WORLD_SIZE"]))[0]

        def norm(group):
            own = torch.ones(12).chunk(group.size())[group.rank()].sum()
            dist.all_reduce(own, group=group)
            return own

        dist.init_process_group("gloo")
        print(f"norm {norm(on_host()):.3f}")
    """
    base = {"norm.py": script, ".github/ranksweep.yml": "scripts: [{run: torchrun norm.py, steps: 0}]"}
    report = review(repo, base, {"norm.py": script.replace("(own, group=group)", "(own.mul_(3))")})
    assert places(report) == [(Level.WARNING, "norm.py:8")]
    assert "as 36 on 4 devices, and as 72 on 2 hosts" in report.findings[0].message


HEADS = """
    import jax, jax.numpy as jnp

    def make():
        copies = max(1, len(jax.devices()) // 2)

        @jax.jit
        def spread(x):
            return jnp.repeat(jnp.repeat(x, 1), 4)

        return spread
"""


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("x, 1), 4", "jnp.tile(x, copies), 1), 4 // copies", [Level.WARNING]),
        pytest.param("x, 1), 4", "x, copies), 4 // copies", [], marks=pytest.mark.slow),
        pytest.param("x, 1), 4", "x * copies, 1), 4", [], marks=pytest.mark.slow),
    ],
    ids=["another order", "sound", "it followed the count before"],
)
def test_a_result_that_now_follows_a_size_in_a_closure(repo, old, new, found):
    base = HEADS.replace(old, "x + copies, 1), 4") if "*" in new else HEADS
    test = "import library, numpy\ndef test_it(): assert len(library.make()(numpy.arange(2.0))) == 8"
    report = review(repo, {"library.py": base, "test_it.py": test}, {"library.py": HEADS.replace(old, new)})
    assert [each.level for each in report.findings] == found


@pytest.mark.slow
def test_a_lifted_test_whose_ranks_hold_slices_as_buffers_must_get_the_result_of_one(repo):
    library = """
        import torch, torch.distributed as dist

        class Sum(torch.nn.Module):
            def __init__(self, weight):
                super().__init__()
                self.register_buffer("own", weight.chunk(dist.get_world_size())[dist.get_rank()])

            def forward(self, bias):
                dist.all_reduce(total := self.own.sum() + bias)
                return total
    """
    test = """
        import library, torch, torch.distributed as dist

        def test_it(tmp_path):
            dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
            weight = torch.ones(8)
            assert library.Sum(weight)(1) == weight.sum() + 1
    """
    report = review(repo, {}, {"library.py": library, "test_it.py": test})
    assert [(each.level, each.failing_counts) for each in report.findings] == [(Level.ERROR, (4,))]


@pytest.mark.slow
def test_the_cases_of_one_test_do_not_keep_the_others_from_being_lifted(repo):
    library = """
        import torch.distributed as dist

        def own(rows):
            rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
            return rows[rank % len(rows) :: size][0]
    """
    test = """
        import library, pytest

        @pytest.mark.parametrize("length", range(8, 14))
        def test_long(length):
            assert library.own(range(length)) in range(length)

        def test_short():
            assert library.own(range(5)) in range(5)
    """
    change = {"library.py": library.replace("rank % len(rows)", "rank")}
    report = review(repo, {"library.py": library, "test_it.py": test}, change, counts="1,4,8")
    assert [(each.level, each.tests) for each in report.findings] == [
        (Level.ERROR, ("test_it.py::test_short",))
    ]


SHARDED = """
    import pytest, torch, torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
    import library

    @pytest.fixture
    def layer():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        torch.manual_seed(0)
        dense, mesh = torch.nn.Linear(2, 8), init_device_mesh("cpu", (dist.get_world_size(),))
        weight = dense.weight.detach().clone()
        yield weight, parallelize_module(dense, mesh, ColwiseParallel(output_layouts=dist.tensor.Replicate()))
        dist.destroy_process_group()
"""


@pytest.mark.slow
def test_a_lifted_test_whose_weights_are_sharded_and_never_called_must_get_the_result_of_one(repo):
    library = """
        import torch
        from torch.distributed.tensor import DTensor

        def twice(weight):
            return DTensor.from_local(weight.to_local().repeat(2, 1), weight.device_mesh, weight.placements)
    """
    test = """
    def test_it(layer):
        assert torch.equal(library.twice(layer[1].weight).full_tensor(), layer[0].repeat(2, 1))
    """
    report = review(repo, {}, {"library.py": library, "test_it.py": SHARDED + test})
    assert [(each.level, each.failing_counts) for each in report.findings] == [(Level.ERROR, (4,))]


@pytest.mark.slow
def test_a_plain_function_that_comes_to_leave_its_loop_over_a_sharded_model_hangs_on_that_line(repo):
    library = """
        def step(model, x):
            return model(x)

        def run(model, x, last=None):
            for number in range(4):
                step(model, x).sum().item()
    """
    stop = "            if number == last:\n                    break\n"
    test = """
    def test_it(layer):
        assert library.run(layer[1], torch.ones(2), last=dist.get_rank()) is None
    """
    change = {"library.py": library + stop, "test_it.py": SHARDED + test}
    report = review(repo, {"library.py": library}, change)
    assert [(each.kind, str(each.location)) for each in report.findings] == [("hang", "library.py:7")]


@pytest.mark.slow
def test_a_mocked_world_is_raised_with_its_loop_over_ranks(repo):
    library = """
        import torch.distributed as dist

        def share(rows):
            rank, size = dist.get_rank(), dist.get_world_size()
            return rows[rank * len(rows) // size : (rank + 1) * len(rows) // size]
    """
    test = """
        from unittest import mock
        import library

        def test_it():
            seen = 0
            for rank in range(2):
                with mock.patch("library.dist") as dist:
                    dist.get_rank.return_value = rank
                    dist.get_world_size.return_value = 2
                    seen += len(library.share("abcdefgh"))
            assert seen == 8
    """
    changed = library.replace("rank * len(rows) // size :", "rank * len(rows) // 2 :")
    report = review(repo, {"library.py": library, "test_it.py": test}, {"library.py": changed})
    assert [(each.level, each.failing_counts) for each in report.findings] == [(Level.ERROR, (4,))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "found"), [("torch.arange(8)", [Level.WARNING]), ("torch.arange(batch_size * size)", [])]
)
def test_a_call_with_a_batch_for_each_rank_is_compared_if_its_model_gets_the_same_samples(repo, rows, found):
    library = f"""
        import torch, torch.distributed as dist

        def score(model, data, batch_size):
            rank, size, total = dist.get_rank(), dist.get_world_size(), torch.zeros(())
            for batch in {rows}[rank::size].split(batch_size):
                total += model(data[batch]).sum()
                dist.all_reduce(total)
            return total
    """
    test = """
        import library, torch, torch.distributed as dist

        def test_it(tmp_path):
            dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
            assert library.score(torch.nn.Identity(), torch.arange(1.0, 17).view(8, 2), batch_size=1) > 0
    """
    report = review(repo, {}, {"library.py": library, "test_it.py": test})
    assert [each.level for each in report.findings] == found


@pytest.mark.slow
def test_the_values_of_a_test_that_is_lifted_for_a_plain_function_are_compared(repo):
    library = """
        import torch, torch.distributed as dist

        def summary(rows):
            return rows.sum()

        def total(rows):
            rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
            own = summary(rows[rank::size])
            if dist.is_initialized():
                dist.all_reduce(own)
            return own
    """
    test = "import library, torch\ndef test_it(): assert library.total(torch.arange(8.0)) > 0"
    changed = library.replace("rows.sum()", "rows.sum() + 1")
    report = review(repo, {"library.py": library, "test_it.py": test}, {"library.py": changed})
    assert [(each.line, each.failing_counts) for each in report.findings] == [(4, (4,))]
