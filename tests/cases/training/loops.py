"""Training loops. Each is sound unless it is told a fault."""

import copy
import itertools
import random

import torch
import torch.distributed as dist
import torch.distributed.nn.functional as with_gradient
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def network(*middle):
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.Tanh(), nn.Linear(8, 3)).cuda()


def batches(epochs=1, shards=None, reshuffles=True, encoded=torch.clone):
    rows = torch.randn(32, 6, generator=torch.Generator().manual_seed(0))
    data = TensorDataset(encoded(rows), rows[:, :3].sin())
    sampler = DistributedSampler(data, *(shards or ())) if dist.get_world_size() > 1 else None
    loader = DataLoader(data, 4, shuffle=not sampler, sampler=sampler)
    for epoch in range(epochs):
        if sampler and reshuffles:
            sampler.set_epoch(epoch)
        yield from ((x.cuda(), y.cuda()) for x, y in loader)


def fit(model, data, loss=nn.functional.mse_loss, before_step=bool, optimizer=None, after_step=bool):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), 0.01 * dist.get_world_size())
    for x, y in data:
        loss(model(x), y).backward()
        before_step()
        optimizer.step()
        optimizer.zero_grad()
        after_step()


def dropout_and_batch_norm():
    model = DistributedDataParallel(network(nn.BatchNorm1d(8), nn.Dropout(0.5)))
    fit(model, ((x + 0.1 * torch.randn_like(x), y) for x, y in batches(2)))


def uneven_inputs_under_join():
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        with model.join():
            fit(model, [*batches()][: 2 + dist.get_rank()], optimizer=optimizer)


def window_of_counted_targets():
    model, data = DistributedDataParallel(network()), batches()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    # On two ranks the second window holds one batch.
    while window := [*itertools.islice(data, 3)]:
        counted = sum((y > 0).sum() for _, y in window)
        dist.all_reduce(counted)
        for x, y in window:
            (((model(x) - y) ** 2).sum() / counted * dist.get_world_size()).backward()
        optimizer.step()
        optimizer.zero_grad()


def noise_as_target():
    noisy = ((x + (noise := torch.randn_like(x)), noise[:, :3]) for x, _ in batches())
    fit(DistributedDataParallel(network()), noisy, lambda out, noise: ((out - noise) ** 2).mean())


class Sampling(nn.Module):
    def forward(self, mean):
        return mean + torch.randn_like(mean)


def draws_in_the_model():
    fit(DistributedDataParallel(network(Sampling())), batches())


def one_hot_inputs():
    """Every batch has the same elements, in other places."""
    fit(DistributedDataParallel(network()), batches(2, encoded=lambda x: torch.eye(6)[x.argmax(1)]))


def loaded(collate):
    data = TensorDataset(torch.randn(32, 5, 6, generator=torch.Generator().manual_seed(0)))
    loader = DataLoader(data, 4, sampler=DistributedSampler(data), collate_fn=collate)
    return ([each.cuda() for each in batch] for batch in loader)


def time_first():
    data = loaded(lambda rows: [torch.stack([x for (x,) in rows], 1), torch.ones(())])
    fit(DistributedDataParallel(network()), data, lambda out, _: out.cumsum(0).pow(2).mean())


def short_batch_as_wide_as_a_whole_one():
    data = TensorDataset(torch.randn(11, 6, generator=torch.Generator().manual_seed(0)))
    loader = DataLoader(data, 6 // dist.get_world_size(), sampler=DistributedSampler(data))
    fit(DistributedDataParallel(network()), ((x.cuda(), x[:, :3].cuda()) for (x,) in loader))


def offsets_into_the_batch():
    def loss(out, starts):
        return out[starts].pow(2).mean()

    data = loaded(lambda rows: [torch.cat([x for (x,) in rows]), 5 * torch.arange(len(rows))])
    fit(DistributedDataParallel(network()), data, loss)


def packed_into_one_row():
    data = loaded(lambda rows: [torch.cat([x for (x,) in rows])[None], torch.ones(())])
    fit(DistributedDataParallel(network()), data, lambda out, _: out[0].pow(2).mean())


def crops_for_a_teacher():
    model = DistributedDataParallel(network())
    teacher = copy.deepcopy(model.module).requires_grad_(False)
    crops = ((torch.cat([x, -x]), teacher(torch.cat([2 * x, x.cos()]))) for x, _ in batches())
    fit(
        model,
        crops,
        lambda out, y: sum((a * b).mean() for a, b in zip(out.chunk(2), y.chunk(2), strict=True)),
    )


def pairs_from_the_loader():
    data = loaded(lambda rows: [torch.stack([x[side] for side in (0, 1) for (x,) in rows]), torch.ones(())])
    fit(DistributedDataParallel(network()), data, lambda out, _: torch.sub(*out.chunk(2)).sigmoid().mean())


class Placed(nn.Linear):
    def forward(self, kinds, positions):
        return super().forward(kinds + positions)


def positions_that_take_a_gradient():
    model = DistributedDataParallel(Placed(6, 3).cuda())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in batches():
        (model(torch.ones_like(x), x.requires_grad_()) - y).pow(2).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def mixup():
    share = random.Random(dist.get_rank()).random

    def loss(out, y):
        return (own := share()) * (out - y).pow(2).mean() + (1 - own) * out.pow(2).mean()

    fit(DistributedDataParallel(network()), batches(), loss)


def target_drawn_before_the_model():
    torch.manual_seed(dist.get_rank())
    noisy = ((x, y + torch.randn_like(y)) for x, y in batches())
    fit(DistributedDataParallel(network()), noisy)


def term_weighted_by_the_count():
    def loss(out, y):
        return (out - y).pow(2).mean() + 0.5 / dist.get_world_size() * out.abs().mean()

    fit(DistributedDataParallel(network()), batches(), loss)


def compressed_gradients():
    model = DistributedDataParallel(network())
    model.register_comm_hook(None, default_hooks.bf16_compress_hook)
    fit(model, batches())


def summed_loss():
    fit(DistributedDataParallel(network()), batches(), lambda out, y: (out - y).sum() / 1)


def contrastive(gather):
    def loss(out, y):
        return nn.functional.cross_entropy(out @ out.T.flip(0), torch.arange(len(out), device="cuda"))

    fit(DistributedDataParallel(network()), batches(), lambda out, y: loss(gather(out), y))


def local_negatives():
    contrastive(lambda out: out)


def gathered_negatives():
    contrastive(lambda out: torch.cat(with_gradient.all_gather(out)))


def gather_with_no_backward():
    def gather(out):
        parts = [torch.empty_like(out) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, out.detach())
        parts[dist.get_rank()] = out
        return torch.cat(parts)

    contrastive(gather)


def by_hand(op, every=1):
    torch.manual_seed(0)
    model, steps = network(), iter(range(100))

    def reduce():
        for each in model.parameters() if op is not None else ():
            dist.all_reduce(each.grad, op)
        nn.utils.clip_grad_norm_(model.parameters(), 1e-3)

    def average():
        for each in model.parameters() if every > 1 and next(steps) % every else ():
            dist.all_reduce(each.data, dist.ReduceOp.AVG)

    fit(model, batches(), before_step=reduce, after_step=average)


def sum_hidden_by_clipping():
    by_hand(dist.ReduceOp.SUM)


def never_reduced():
    by_hand(None)


def averaged_every_other_step():
    by_hand(None, every=2)


def one_shard_for_all():
    fit(DistributedDataParallel(network()), batches(shards=(2, 0)))


def never_reshuffled():
    fit(DistributedDataParallel(network()), batches(2, reshuffles=False))


def decaying(steps):
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    fit(model, batches(4), optimizer=optimizer, after_step=schedule.step)


def schedule_by_own_steps():
    decaying(32 // dist.get_world_size())


def on_a_plateau(stalls):
    """`stalls` says whether this rank's metric stops improving, from its seventh step on."""
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    metrics = (max(100 - step, 94 * stalls) for step in range(100))
    fit(model, batches(4), optimizer=optimizer, after_step=lambda: schedule.step(next(metrics)))


def plateau_of_all_ranks():
    on_a_plateau(stalls=True)


def plateau_of_one_rank():
    on_a_plateau(stalls=dist.get_rank() == 1)


def cycled_momentum():
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=24 // dist.get_world_size())
    fit(model, batches(3), optimizer=optimizer, after_step=cycle.step)


def loaded_on_one_rank():
    model = DistributedDataParallel(network())
    if not dist.get_rank():
        model.module.load_state_dict(network().state_dict())
    fit(model, batches())


def schedule_by_all_batches():
    decaying(32)


def fsdp_and_tensor_parallel():
    size, model = dist.get_world_size(), network()
    ways = min(2, size)
    mesh = init_device_mesh("cuda", (size // ways, ways), mesh_dim_names=("dp", "tp"))
    parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fit(fully_shard(model, mesh=mesh["dp"]), batches(shards=(size // ways, dist.get_rank() // ways)))


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(context, x, op):
        context.op = op
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        dist.all_reduce(gradient, context.op)
        return gradient, None


class Shards(nn.Module):
    def __init__(self, op):
        super().__init__()
        torch.manual_seed(0)
        self.op, self.first, width = op, nn.Linear(6, 6), 8 // dist.get_world_size()
        torch.manual_seed(dist.get_rank() + 1)
        self.up, self.down = nn.Linear(6, width), nn.Linear(width, 3, bias=False)
        for layer in (self.first, self.up):
            nn.init.zeros_(layer.bias)

    def forward(self, x):
        own = self.down(self.up(Copy.apply(self.first(x), self.op)).tanh())
        whole = own.detach().clone()
        dist.all_reduce(whole)
        return own + (whole - own.detach())


def shards_by_hand():
    fit(Shards(dist.ReduceOp.SUM).cuda(), batches(shards=(1, 0)))


def mean_in_the_backward_pass():
    fit(Shards(dist.ReduceOp.AVG).cuda(), batches(shards=(1, 0)))


def with_teacher(is_copied_first):
    torch.manual_seed(dist.get_rank())
    model = network()
    teacher = copy.deepcopy(model).requires_grad_(False)
    student = DistributedDataParallel(model)
    if not is_copied_first:
        teacher.load_state_dict(model.state_dict())
    fit(student, ((x, y + teacher(x)) for x, y in batches()))


def teacher_of_each_rank():
    with_teacher(is_copied_first=True)


def one_teacher():
    with_teacher(is_copied_first=False)


def two_views(cut=lambda out: out.chunk(2)):
    def loss(out, y):
        first, second = cut(out)
        return (first - second).square().mean()

    torch.manual_seed(0)
    views = ((torch.cat([x, x + torch.randn_like(x)]), y) for x, y in batches())
    fit(DistributedDataParallel(network()), views, loss)


def views_of_a_fixed_size():
    two_views(lambda out: (out[:4], out[4:8]))


def preference_pairs():
    """The first loss is log 2, whichever rows are taken for pairs."""
    model = DistributedDataParallel(network())
    reference, optimizer = copy.deepcopy(model.module), torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(2):
        pairs = torch.randn(8, 6, generator=torch.Generator().manual_seed(dist.get_rank())).cuda()
        with torch.no_grad():
            known = reference(pairs)
        chosen, rejected = (model(pairs) - known).sum(1).chunk(2)
        (-nn.functional.logsigmoid(chosen - rejected).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()


def with_two_optimizers(is_all_reduced):
    torch.manual_seed(0)
    body, head = nn.Linear(6, 8).cuda(), nn.Linear(8, 3).cuda()
    first, second = torch.optim.SGD(body.parameters(), 0.5), torch.optim.SGD(head.parameters(), 0.01)
    wrapped = DistributedDataParallel(body), DistributedDataParallel(head) if is_all_reduced else head
    # Loops do so to keep a scheduler from warning.
    first.step()
    for x, y in batches():
        nn.functional.mse_loss(wrapped[1](wrapped[0](x).tanh()), y).backward()
        for optimizer in (first, second):
            optimizer.step()
            optimizer.zero_grad()


def two_optimizers():
    with_two_optimizers(is_all_reduced=True)


def second_optimizer_never_reduced():
    with_two_optimizers(is_all_reduced=False)


def with_a_scaler(overflows, fused=False):
    """`overflows` says whether this rank's first gradient does."""
    model, scaler = DistributedDataParallel(network()), torch.amp.GradScaler("cuda")
    optimizer = torch.optim.SGD(model.parameters(), 0.1, fused=fused)
    for step, (x, y) in enumerate(batches()):
        loss = nn.functional.mse_loss(model(x), y)
        loss.register_hook(lambda each, step=step: each * torch.inf if overflows and not step else each)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def overflow_on_every_count():
    with_a_scaler(overflows=True)


def overflow_in_a_fused_step():
    with_a_scaler(overflows=True, fused=True)


def overflow_on_one_rank():
    with_a_scaler(overflows=dist.get_rank() == 1)


class Listed(nn.Sequential):
    def parameters(self):
        return [*super().parameters()]


def unusual_calls():
    model = Listed(DistributedDataParallel(network()))
    fit(model, batches(), lambda out, y: torch.div(input=out - y, other=2).square().mean())


def empty_batches():
    size = 1 // dist.get_world_size()
    fit(DistributedDataParallel(network()), ((x[:size], y[:size]) for x, y in batches()))
