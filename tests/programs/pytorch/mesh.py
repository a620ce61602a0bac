"""Four ranks that exchange Python objects and train on a mesh of two by two: mesh.py STORE."""

import os
import sys

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def exchange_objects(rank):
    objects = ["run", list(range(1000))] if rank == 1 else [None, None]
    distributed.broadcast_object_list(objects, src=1)
    assert objects == ["run", list(range(1000))]
    expected, everywhere, at_root = ["x" * 100 * n for n in range(4)], [None] * 4, [None] * 4
    distributed.all_gather_object(everywhere, expected[rank])
    distributed.gather_object(expected[rank], at_root if rank == 2 else None, dst=2)
    assert everywhere == expected and (rank != 2 or at_root == expected)


def run(rank):
    torch.cuda.set_device(rank)
    place = {"rank": rank, "world_size": 4, "device_id": torch.device("cuda", rank)}
    distributed.init_process_group("nccl", f"file://{sys.argv[1]}", **place)
    exchange_objects(rank)
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("data", "tensor"))
    column = torch.empty(2, dtype=torch.long, device="cuda")
    distributed.all_gather(list(column.split(1)), torch.tensor([rank]).cuda(), mesh.get_group(0))
    assert column.tolist() == [rank % 2, rank % 2 + 2]
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)).cuda()
    parallelize_module(model, mesh["tensor"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    fully_shard(model, mesh=mesh["data"])
    model(torch.randn(8, 64, device="cuda")).sum().backward()
    distributed.destroy_process_group()


# Forking saves each rank the time that it takes to import PyTorch.
for rank in range(4):
    if os.fork() == 0:
        run(rank)
        sys.exit()
print(f"ranks_done={sum(os.wait()[1] == 0 for _ in range(4))}")
