"""Runs each case on the CPU and on the GPU, and prints whether they agree: values.py [SEED]."""

import random
import sys

import torch
from torch import nn
from torch.nn import functional


def scalars(device):
    x = torch.arange(1, 7, device=device)
    return 2**x, 7 - x, x % 4, x / 2, x & 3, x.half() * 1024.5, torch.where(x > 3, x, 0.5)


def views_and_in_place(device):
    x = torch.zeros(4, 6, device=device)
    x[1] = 3
    x[:, 2] += torch.arange(4, device=device)
    x.t()[4].mul_(-2)
    x[x > 3] = 9
    x.index_put_((torch.tensor([0, 0, 3], device=device),), x.new_ones(6), accumulate=True)
    torch._foreach_add_([x[0], x[1:, 1]], 2)
    return x, x.t(), x[::2, 1::3], torch.cumsum(x, 1, out=torch.empty(0, device=device))


def filled_piece_by_piece(device):
    x = torch.empty(3, dtype=torch.long, device=device)
    for at in range(3):
        x[at] = at * at
    return (x,)


def shapes_from_data(device):
    x = torch.tensor([3, 0, 1, 3, 0, 7, 1, 1]).to(device)
    return (
        *(x.nonzero(), x[x > 1], x.masked_select(x < 3), x.bincount(), functional.one_hot(x)),
        *x.unique(return_inverse=True, return_counts=True),
        *(x.unique_consecutive(), x.view(4, 2).unique(dim=0), x.repeat_interleave(x)),
        torch.tensor([x.equal(x.flip(0)), x.equal(x.clone())]),
    )


def small_results_of_large_inputs(device):
    labels = torch.full((16, 1 << 16), -100)
    labels[:, :300] = 5
    labels, ones = labels.to(device), torch.ones(8, 1 << 20, device=device)
    mask = torch.ones(4, 1 << 18, dtype=torch.long, device=device)
    was_full = mask.all()
    mask[0, 9:] = 0
    return (labels != -100).sum(), (ones * 2).sum(1), was_full, mask.all(), mask.float().sum()


def training(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    batch, labels = torch.randn(5, 8).to(device), torch.tensor([0, 2, 1, 1, 0]).to(device)
    for _ in range(3):
        loss = functional.cross_entropy(model(batch), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.detach(), model[0].weight.detach()


def random_operations(device):
    choose = random.Random(int(sys.argv[1]) if sys.argv[1:] else 0)
    pool = [torch.arange(24).view(4, 6).to(device) + it for it in range(3)]
    steps = (
        lambda a, b: a + b,
        lambda a, b: a.sub_(b.clone()),
        lambda a, b: torch.maximum(a, b.flip(1)) % 11,
        lambda a, b: a.t().contiguous().t(),
        lambda a, b: torch.cat([a, b], 1)[:, ::2],
        lambda a, b: a.masked_fill_(b % 2 == 0, 4),
        lambda a, b: a.gather(1, b.abs() % 6),
        lambda a, b: a.sort(0).values,
        lambda a, b: a.copy_(b.float().cpu(), non_blocking=True),
        lambda a, b: a[1:3].copy_(b[:1].clone()).sum() + b,
    )
    for _ in range(400):
        pool[choose.randrange(3)] = choose.choice(steps)(choose.choice(pool), choose.choice(pool))
    return pool


for case in (
    *(scalars, views_and_in_place, filled_piece_by_piece, shapes_from_data),
    *(small_results_of_large_inputs, training, random_operations),
):
    for expected, found in zip(case("cpu"), case("cuda"), strict=True):
        torch.testing.assert_close(found.cpu(), expected, msg=lambda it, c=case: f"{c}: {it}")
    print(f"{case.__name__}=1")

state = torch.get_rng_state()
torch.rand(4, device="cuda")
torch.cuda.manual_seed(5)
first = torch.rand(4, device="cuda")
torch.cuda.manual_seed(5)
assert first.equal(torch.rand(4, device="cuda")) and not first.equal(torch.rand(4, device="cuda"))
print(f"keeps_the_cpus_generator={int(state.equal(torch.get_rng_state()))}")
