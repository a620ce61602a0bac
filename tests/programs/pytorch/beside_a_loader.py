"""A loader's thread runs ahead of the training until memory runs out. The GPU is first used in the
middle of a loop over the optimizers' hooks."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

hooks = [
    register_optimizer_step_post_hook(lambda *_: torch.ones(1, device="cuda") + 1),
    register_optimizer_step_post_hook(lambda *_: None),
]
torch.optim.SGD([torch.nn.Parameter(torch.ones(1))]).step()

model = torch.nn.Linear(64, 64).cuda()
optimizer = torch.optim.SGD(model.parameters())
batches = []
with ThreadPoolExecutor(1) as loader:
    while True:
        loss = model(torch.ones(8, 64, device="cuda")).sum()
        batches.append(loader.submit(torch.empty, 1 << 30, device="cuda").result())
        loss.backward()
        optimizer.step()
