"""Uses values that were not computed: guesses.py harmless [ending]|steering.

Steering lines are marked.
"""

import collections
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


def say(text, *more, loudly=False):
    if loudly:
        print(text.upper(), *more)


def check_health(gradient):
    """Marks a norm that is not finite with -1, and then looks for that mark."""
    norm = gradient.square().sum() ** 0.5
    norm = torch.where(norm.isnan() | norm.isinf(), torch.tensor(-1.0, device="cuda"), norm)
    other = gradient.norm().clone()
    other.masked_fill_(other.isnan(), -1)
    norms = torch.stack([norm, other.double().float()])
    number = norm.item()
    if bool((~norms.isfinite() | (norms < 0)).any()) or norm == -1 or math.isnan(norm):
        gradient.zero_()
    if gradient.isnan().sum().item() or norm.isinf().byte().cpu():
        gradient.zero_()
    if number != number or number == -float("inf"):
        gradient.zero_()


def recurse(work):
    """Does the work at the depths that lie just below the limit, from the deepest up."""
    try:
        return recurse(work)
    except RecursionError:
        return work()


def harmless():
    torch.ones(1, device="cuda")
    recurse(lambda: torch.empty(1, device="cuda"))
    recurse(lambda: torch.ones(1, device="cuda") + 1)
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
        say(f"loss {loss.item():.3f}", str(math.exp(loss)), loudly=True)
        say("the mean is " + format(meter.total, ".2f"))
        check_health(output.detach().float())
    print(sum(losses) / len(losses), correct, json.dumps({"loss": meter.total / 3}, indent=1))
    file = io.BytesIO()
    torch.save([model.state_dict(), meter.total, torch.full((1 << 17,), 3, device="cuda")], file)
    assert torch.load(io.BytesIO(file.getvalue()))[2].min() == 3
    torch.eye(4, device="cuda").to_sparse()
    torch.distributions.Categorical(probs=unknown(4, 8).softmax(1)).sample()
    torch.distributions.Normal(unknown(4), unknown(4).exp()).sample()
    print(f"states={len(optimizer.state)}\nscale={int(scaler.get_scale())}")
    if "ending" in sys.argv:
        image, last = unknown(8, 8), unknown(1) > 0
        meter.image = image.cpu().numpy()
        if last:
            print("the last value is positive")


def is_low(value):
    return value < 0.1  # steers: a number that has left its function


def evaluate():
    return unknown(1).item()  # steers: through native code in the caller


def allocate(name):
    return torch.empty(len(name), device="cuda")


def through_text():
    sizes, meter = collections.defaultdict(int), Meter()
    sizes[str(unknown(1).item())]  # steers: text as a key
    sizes.get(f"{unknown(1).item():.1f}")  # steers: formatted text as a key
    sizes[f"{unknown(1).sum()}"]  # steers: the text of a tensor
    sizes["%d" % unknown(1).sum()]  # noqa: UP031  # steers: the old way to format
    allocate(repr(unknown(1).item()))  # steers: the length of the text, in another function
    meter.text = json.dumps(unknown(2).tolist())  # steers: text that cannot be followed
    meter.mean = math.exp(unknown(1).item())  # steers: a number that native code has made
    meter.add(unknown(1).item())
    sizes[str(meter.total)]  # steers: the text of a number that was kept
    sizes[meter.total]  # steers: a number that was kept, as a key


def offloaded():
    layer = nn.Linear(1, 1, device="cuda")
    layer.register_buffer("known", torch.ones(1, device="cuda"))
    layer.register_buffer("unknown", unknown(1))
    layer.cpu().cuda()
    range(int(layer.known))
    range(int(layer.unknown))  # steers: a value that has been on the host and come back
    range(int(unknown(1) - unknown(4).norm() < 0))  # steers: a sign that is not known


def steering():
    through_text()
    offloaded()
    if math.exp(evaluate()) > 3:
        pass
    print(len((unknown(9) > 0).cpu().nonzero()))  # steers: a length that comes from the values
    padded = unknown(1 << 17)
    padded[~padded.isnan()]  # steers: a test of health as a mask
    range(torch.equal(unknown(4), unknown(4)))  # steers: a comparison
    if unknown(1).sum() > 0:  # steers: a tensor as a test
        pass
    loss = unknown(1).item()  # steers: a number as a test
    if loss > 3:
        pass
    Meter().is_low = is_low(unknown(1).item())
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
