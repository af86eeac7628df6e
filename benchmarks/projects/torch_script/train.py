"""DDP training of a stack of residual blocks: train.py WIDTH LAYERS."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Block(nn.Linear):
    def forward(self, x):
        return x + super().forward(x).tanh()


width, layers = map(int, sys.argv[1:])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
data = TensorDataset(*torch.randn(2, 1024, width))
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(*(Block(width, width) for _ in range(layers))).cuda()
)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
for x, y in DataLoader(data, 8, sampler=DistributedSampler(data)):
    nn.functional.mse_loss(model(x.cuda()), y.cuda()).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
