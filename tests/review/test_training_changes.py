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


def test_weights_that_only_wrap_others_are_not_read(repo):
    script = """
        import torch, torch.distributed as dist
        from torch.utils._pytree import tree_map_only

        class Wrapper(torch.Tensor):
            __torch_function__ = torch._C._disabled_torch_function_impl
            grad = property(lambda self: self.inner.grad)

            def __new__(cls, inner):
                made = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
                made.inner = inner
                return made

            @classmethod
            def __torch_dispatch__(cls, func, types, args, kwargs=None):
                return func(*tree_map_only(cls, lambda each: each.inner, args), **(kwargs or {}))

        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 4))
        optimizer = torch.optim.SGD(map(Wrapper, model.parameters()), 0.1)
        model(torch.randn(2, 3)).sum().backward()
        optimizer.step()
    """
    report = review(repo, {}, {"train.py": script, **config("torchrun train.py")}, counts="1,2")
    said = " ".join(each.why for each in report.unchecked)
    assert (report.findings, "failed while" in said, "not compared with one device" in said) == (
        (),
        False,
        True,
    )


def test_a_gradient_that_autograd_returns_is_a_backward_pass(repo):
    script = """
        import torch, torch.distributed as dist

        dist.init_process_group("gloo")
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 4, bias=False)
        optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.randn(8, 3)
        loss = model(x.chunk(dist.get_world_size())[dist.get_rank()]).square().mean()
        (model.weight.grad,) = torch.autograd.grad(loss, [model.weight])
        dist.all_reduce(model.weight.grad)
        optimizer.step()
    """
    (found,) = review(repo, {}, {"train.py": script, **config("torchrun train.py")}, counts="1,2").findings
    assert "is 2 times one device's" in found.message
