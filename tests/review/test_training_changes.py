"""Training that must be compared at the right count or with the right labels, and code that needs ranks."""

import pytest

from bot.model import Level
from tests.projects import places, review

pytestmark = pytest.mark.slow


def config(line):
    return {".github/ranksweep.yml": f"scripts: [{{run: '{line}'}}]"}


def test_the_largest_count_is_compared_if_only_it_has_a_second_axis(repo):
    script = """
        import jax, numpy as np
        from jax.sharding import PartitionSpec as P

        devices = np.array(jax.devices())
        mesh = jax.sharding.Mesh(devices.reshape(-1, min(4, len(devices))), ("copies", "shards"))

        def step(weights, x):
            gradient = jax.grad(lambda w: ((x @ w - 1) ** 2).mean())(weights)
            return weights - 0.1 * jax.lax.pmean(jax.lax.pmean(gradient, "shards"), "copies")

        specs = {"in_specs": (P(), P(("copies", "shards"))), "out_specs": P(), "check_vma": False}
        rng, mapped = np.random.default_rng(0), jax.jit(jax.shard_map(step, mesh=mesh, **specs))
        weights = rng.normal(size=(4, 3)).astype("float32")
        for _ in range(2):
            weights = mapped(weights, rng.normal(size=(16, 4)).astype("float32"))
    """
    change = {"train.py": script.replace("pmean(jax", "psum(jax")}
    report = review(repo, {"train.py": script, **config("python train.py")}, change, counts="1,4,8")
    assert [(each.level, each.failing_counts) for each in report.findings] == [(Level.ERROR, (8,))]


def test_samples_with_equal_inputs_keep_their_own_labels(repo):
    """One device's third sample has the input of the one that it is given there, and another label."""
    script = """
        import torch, torch.distributed as dist

        dist.init_process_group("gloo")
        rank, size = dist.get_rank(), dist.get_world_size()
        torch.manual_seed(0)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 4))
        optimizer, inputs = torch.optim.SGD(model.parameters(), 0.1), torch.randn(6, 3)
        inputs[2] = inputs[1]
        for _ in range(2):
            optimizer.zero_grad()
            for x, y in zip(inputs.chunk(size)[rank], (torch.arange(6) % 4).chunk(size)[rank]):
                (torch.nn.functional.cross_entropy(model(x[None]), y[None]) * size).backward()
            optimizer.step()
    """
    report = review(repo, {}, {"train.py": script, **config("torchrun train.py")}, counts="1,2")
    assert (report.findings, [each.judged["one device"] for each in report.training]) == ((), [True])


def test_code_that_computes_with_a_size_which_other_code_asks_of_the_group_is_run_on_ranks(repo):
    library = """
        import torch.distributed as dist

        class World:
            def join(self):
                self.world_size = dist.get_world_size() if dist.is_initialized() else 1
                return self

        def steps(world, rows):
            return [rows][0] // world.world_size
    """
    test = "from library import World, steps\n\ndef test_it():\n    assert steps(World().join(), 8) > 0"
    change = {"library.py": library.replace("[0]", "[world.world_size - 1]")}
    report = review(repo, {"library.py": library, "test_it.py": test}, change, counts="1,2")
    assert places(report) == [(Level.ERROR, "library.py:9")]
