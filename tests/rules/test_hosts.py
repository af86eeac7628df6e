"""The rules for what is the same on one host, or in the whole world, and differs elsewhere."""

import pytest

HOSTS = {"launch": "jax.distributed.initialize()"}
CONFUSED = [
    "return jax.pmap(f)(x.reshape(jax.device_count(), -1))",
    "return jax.pmap(f)(x.reshape((len(jax.devices()), -1) + x.shape[1:]))",
    "return jax.lax.psum(x, 'i') / jax.local_device_count()",
    "torch.cuda.set_device(dist.get_rank() % dist.get_world_size())",
    "dist.all_gather([x.clone() for _ in range(torch.cuda.device_count())], x)",
    "dist.all_gather_object([None] * torch.cuda.device_count(), x)",
    "return torch.utils.data.DistributedSampler(x, num_replicas=torch.cuda.device_count())",
]
MEANT = [
    "return jax.pmap(f)(x.reshape(jax.local_device_count(), -1))",
    "return jax.pmap(f)(x.reshape(2, jax.device_count()))",
    "return jax.jit(f)(x.reshape(jax.device_count(), -1))",
    "torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())",
    "dist.all_gather_object([None] * torch.cuda.device_count(), x, group=f)",
]


@pytest.mark.parametrize("line", CONFUSED + MEANT)
def test_a_count_of_the_wrong_hosts_is_suspected_in_a_project_for_several(sources, line):
    text = f"def step(f, x):\n    {line}"
    assert len(sources(text, **HOSTS).suspected()) == (line in CONFUSED)
    assert sources(text).suspected() == []


@pytest.mark.parametrize(
    ("body", "suspected"),
    [
        ("if jax.process_index() == 0:\n        multihost_utils.process_allgather(x)", 1),
        ("x = multihost_utils.process_allgather(x)\n    if jax.process_index() == 0:\n        print(x)", 0),
        ("dist.broadcast(x, src=dist.get_rank(group), group=group)", 1),
        ("if dist.get_rank(group) == 0:\n        x.fill_(1)\n    dist.broadcast(x, 0, group)", 1),
        (
            "x.fill_(dist.get_rank(group) == 0)\n    dist.broadcast(x, group_src=0, group=group)",
            0,
        ),
        ("dist.broadcast(x, dist.get_global_rank(group, dist.get_rank(group)), group)", 0),
        ("dist.broadcast(x, dist.get_rank() - dist.get_rank(group), group)", 0),
        ("dist.broadcast(x, 0, group)", 0),
    ],
)
def test_collectives_that_need_every_process_or_a_global_root(sources, body, suspected):
    text = f"from jax.experimental import multihost_utils\ndef step(x, group):\n    {body}"
    assert len(sources(text).suspected()) == suspected


@pytest.mark.parametrize(("rank", "suspected"), [("dist.get_rank(self.group)", 1), ("dist.get_rank()", 0)])
def test_a_class_that_knows_only_ranks_in_its_group_takes_one_as_the_root(sources, rank, suspected):
    text = f"""
        class Peers:
            def __init__(self, group):
                self.group = group

            def rank(self):
                return {rank}

            def share(self, x, root):
                dist.broadcast(x, root, self.group)
    """
    assert len(sources(text).suspected()) == suspected
