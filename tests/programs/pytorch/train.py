"""Trains a model for a few steps, then prints PyTorch's own figures: train.py MODEL [PRECISION]."""

import resource
import sys
from pathlib import Path

import torch
from torch import nn
from torch.cuda import nvtx


def mlp():
    layers = nn.Linear(512, 2048), nn.ReLU(), nn.Dropout(), nn.Linear(2048, 10)
    return nn.Sequential(*layers), torch.randn(256, 512)


def transformer(width=256, heads=4, depth=2, words=1000, shape=(8, 128)):
    layers = [
        nn.TransformerEncoderLayer(width, heads, 4 * width, batch_first=True) for _ in range(depth)
    ]
    model = nn.Sequential(nn.Embedding(words, width), *layers, nn.Linear(width, words))
    return model, torch.randint(words, shape)


def seven_billion():
    torch.set_default_dtype(torch.bfloat16)
    return transformer(width=4096, heads=32, depth=34, words=32000, shape=(1, 512))


def convolutional():
    layers = []
    for before, after in (3, 32), (32, 64):
        layers += nn.Conv2d(before, after, 3), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(*layers, *head), torch.randn(16, 3, 64, 64)


def train(model, batch, precision="float32", steps=3):
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler(enabled=precision == "float16")
    for _ in range(steps):
        optimizer.zero_grad()
        mixed = torch.autocast("cuda", getattr(torch, precision), enabled=precision != "float32")
        with nvtx.range("forward"), mixed:
            scores = model(batch).flatten(0, -2)
            labels = torch.zeros(len(scores), dtype=torch.long, device="cuda")
            loss = nn.functional.cross_entropy(scores, labels)
        with nvtx.range("backward"):
            scaler.scale(loss).backward()
        with nvtx.range("update"):
            scaler.step(optimizer)
            scaler.update()


def in_memory_file_bytes():
    """The simulator keeps device memory in such a file, which the resident size leaves out."""
    files = [path for path in Path("/proc/self/fd").iterdir() if "memfd:" in str(path.resolve())]
    return sum(path.stat().st_blocks * 512 for path in files)


def print_figures(model, prefix=""):
    figures = {
        "parameters": sum(p.numel() for p in model.parameters()),
        "parameter_bytes": sum(p.nbytes for p in model.parameters()),
        "max_allocated": torch.cuda.max_memory_allocated(),
        "max_reserved": torch.cuda.max_memory_reserved(),
        "max_resident": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "in_memory_files": in_memory_file_bytes(),
    }
    sys.stdout.write("".join(f"{prefix}{name}={value}\n" for name, value in figures.items()))


if __name__ == "__main__":
    with torch.device("cuda"):
        model, batch = globals()[sys.argv[1]]()
    train(model, batch, *sys.argv[2:])
    print_figures(model)
