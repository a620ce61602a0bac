"""A training loop with no ranges, which keeps memory in the way that its argument names."""

import sys

import torch
from torch import nn

way = sys.argv[1]
layers = [nn.Linear(256, 256) for _ in range(24)]
model = nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(model.parameters())
history, running_loss = [], 0
if way == "activations":
    layers[3].register_forward_hook(lambda _, inputs, output: history.append(output.detach()))
if way == "gradients":
    layers[3].weight.register_hook(history.append)
for _ in range(100):
    loss = model(torch.ones(64, 256, device="cuda")).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if way == "losses":
        history.append(loss.detach())
    if way == "graph":
        running_loss = running_loss + model(torch.ones(64, 256, device="cuda")).sum()
saved = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
