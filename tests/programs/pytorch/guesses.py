"""Uses values that were not computed: guesses.py harmless|steering. Steering lines are marked."""

import io
import json
import math
import sys

import torch
from torch import nn


def unknown(*shape):
    return (torch.randn(512, 512, device="cuda") @ torch.randn(512, 512, device="cuda")).view(-1)[
        : math.prod(shape)
    ].view(shape) * 1


class Meter:
    total = 0.0

    def add(self, value):
        self.total += value


def harmless():
    model = nn.Linear(512, 512).cuda()
    optimizer, scaler, meter = (
        torch.optim.AdamW(model.parameters()),
        torch.amp.GradScaler(),
        Meter(),
    )
    losses, correct = [], 0
    for _ in range(3):
        with torch.autocast("cuda", torch.float16):
            output = model(torch.randn(512, 512, device="cuda"))
        loss = output.float().square().mean()
        if torch.isnan(loss) or not torch.isfinite(output).all():
            raise SystemExit("the loss is not finite")
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        meter.add(loss.item())
        assert math.isfinite(loss.item())
        losses.append(float(loss.detach().cpu()))
        correct += (output.argmax(1) == 0).sum().item()
        print(f"loss {loss:.3f}", loss, output)
    print(sum(losses) / len(losses), correct, json.dumps({"loss": meter.total / 3}, indent=1))
    file = io.BytesIO()
    torch.save([model.state_dict(), meter.total, torch.full((1 << 17,), 3, device="cuda")], file)
    assert torch.load(io.BytesIO(file.getvalue()))[2].min() == 3
    torch.eye(4, device="cuda").to_sparse()
    torch.distributions.Categorical(probs=unknown(4, 8).softmax(1)).sample()
    torch.distributions.Normal(unknown(4), unknown(4).exp()).sample()
    print(f"states={len(optimizer.state)}\nscale={int(scaler.get_scale())}")


def is_low(value):
    return value < 0.1  # steers: a number that has left its function


def evaluate():
    return unknown(1).item()  # steers: through native code in the caller


def steering():
    if math.exp(evaluate()) > 3:
        pass
    print(len((unknown(9) > 0).cpu().nonzero()))  # steers: a length that comes from the values
    padded = unknown(1 << 17)
    padded[~padded.isnan()]  # steers: a test of health as a mask
    torch.equal(unknown(4), unknown(4))  # steers: a comparison
    if unknown(1).sum() > 0:  # steers: a tensor as a test
        pass
    loss = unknown(1).item()  # steers: a number as a test
    if loss > 3:
        pass
    is_low(unknown(1).item())
    torch.empty(int(unknown(1).abs().sum()), device="cuda")  # steers: a size
    wide = unknown(1 << 17)
    print(f"selected={len(wide[wide > 0])}")  # steers: a mask
    for rows in (64, 1 << 14):
        experts = unknown(rows, 8).softmax(1).topk(2).indices
        loads = experts.flatten().bincount().cpu()  # steers: a router
        print(f"even_{rows}={int(loads.equal(torch.full((8,), rows // 4)))}")
    print(f"token={int(unknown(2, 50_000).argmax(1)[0].item())}")
    torch.full((512,), 1 << 60, device="cuda")  # Its bytes are left in the next tensor's block.
    print(f"stale={torch.empty(512, dtype=torch.long, device='cuda').max().item()}")


{"harmless": harmless, "steering": steering}[sys.argv[1]]()
