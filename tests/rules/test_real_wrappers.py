"""What the rules take PyTorch's wrappers to do."""

import pytest
import torch
import torch.distributed as dist

from bot.rules.frameworks.torch import WRAPPERS

# If DDP has a group's last reference, it waits for the group's threads while it holds the GIL, and may hang.
KEPT_GROUPS = []


@pytest.fixture
def ddp():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    KEPT_GROUPS.append(dist.group.WORLD)
    yield torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    dist.destroy_process_group()


def test_a_wrapper_has_the_listed_attributes_and_none_of_its_models(ddp):
    for wrapper in (ddp, torch.nn.DataParallel(ddp.module)):
        public = {name for name in dir(wrapper) if not name.startswith(("_", "register_"))}
        assert public <= WRAPPERS[type(wrapper).__name__]
        assert not hasattr(wrapper, "in_features")
        assert hasattr(wrapper, "device") is (wrapper is ddp)


def test_gradients_are_reduced_only_after_the_wrappers_own_forward(ddp):
    reduced = []

    def reduce(state, bucket):
        reduced.append(bucket.index())
        return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda done: done.value()[0])

    ddp.register_comm_hook(None, reduce)
    ddp.module(torch.ones(1)).backward()
    assert reduced == []
    ddp(torch.ones(1)).backward()
    assert reduced == [0]
