"""One rank of a data-parallel job. Higher ranks have larger batches, and so higher peaks."""

import os
import sys

import torch
from torch import distributed
from train import mlp, print_figures, train

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.cuda.set_device(rank)
distributed.init_process_group("nccl", f"file://{sys.argv[1]}", rank=rank, world_size=size)
with torch.device("cuda"):
    model, batch = mlp()
    table = torch.empty(1 << 28)  # As in a real job, the tensors outweigh NCCL's buffers.
train(torch.nn.parallel.DistributedDataParallel(model), batch.repeat(1 + 7 * rank, 1))
print_figures(model, prefix=f"rank{rank}_")
if rank == 0:  # Many scripts leave their group to the end of the process.
    distributed.destroy_process_group()
