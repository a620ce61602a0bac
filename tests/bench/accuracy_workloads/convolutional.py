"""Trains a classifier of ImageNet's size in float32 with Adam: convolutional.py NETWORK BATCH."""

import importlib
import sys

import torch
from figures import on_device, print_figures
from torch.nn import functional

NETWORK, BATCH = sys.argv[1], int(sys.argv[2])
SIDE = 299 if NETWORK == "inception_v3" else 224
models = importlib.import_module("timm" if NETWORK == "xception" else "torchvision.models")


def build():
    if NETWORK == "xception":
        return models.create_model("legacy_xception")
    options = {"aux_logits": False, "init_weights": False} if NETWORK == "inception_v3" else {}
    return models.get_model(NETWORK, **options)


model = on_device(build)
optimizer = torch.optim.Adam(model.parameters())
for trains in True, True, True, True, False, False:
    images = torch.empty(BATCH, 3, SIDE, SIDE, device="cuda")
    labels = torch.zeros(BATCH, dtype=torch.long, device="cuda")
    if trains:
        optimizer.zero_grad()
    with torch.set_grad_enabled(trains):
        scores = model.train(trains)(images)
        loss = functional.cross_entropy(scores, labels)
    if trains:
        loss.backward()
        optimizer.step()
print_figures()
