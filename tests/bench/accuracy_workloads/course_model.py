"""A 423M transformer made of elementary operations, with a hand-written AdamW.

usage: course_model.py inference|training LENGTH float32|autocast

It has the sizes and the order of operations of the "medium" model that
Wedsonlin/assignment2-systems profiles, and it holds each temporary for as long.
"""

import sys

import torch
from figures import on_device, print_figures
from torch import nn

TRAINS, LENGTH, AUTOCASTS = sys.argv[1] == "training", int(sys.argv[2]), sys.argv[3] == "autocast"
WORDS, WIDTH, INNER, LAYERS, HEADS, BATCH, WARM_UPS = 10000, 1024, 4096, 24, 16, 4, 5


class Weighted(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(shape))


class Product(Weighted):
    def forward(self, x):
        return torch.einsum("...i,oi->...o", x, self.weight)


class Norm(Weighted):
    def forward(self, x):
        wide = x.float()
        scale = (wide.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()
        wide = wide * scale
        return (self.weight * wide).to(x.dtype)


def rotate(x, angles):
    even, odd = x.unflatten(-1, (-1, 2)).movedim(-1, 0)
    cosine, sine = angles
    return torch.cat((cosine * even - sine * odd, sine * even + cosine * odd), -1)


def softmax(x):
    shifted = x - x.max(-1, keepdim=True)[0]
    powers = shifted.exp()
    return powers / powers.sum(-1, keepdim=True)


def attend(query, key, value, visible):
    scores = torch.einsum("...qd,...kd->...qk", query, key) / key.shape[-1] ** 0.5
    scores = torch.where(visible, scores, -torch.inf)
    return torch.einsum("...qk,...kd->...qd", softmax(scores), value)


def gated(x):
    return x * x.sigmoid()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.ModuleList(Product(WIDTH, WIDTH) for _ in range(4))
        self.gate, self.down = Product(INNER, WIDTH), Product(WIDTH, INNER)
        self.up = Product(INNER, WIDTH)
        self.norms = nn.ModuleList(Norm(WIDTH) for _ in range(2))

    def mix_places(self, x, angles):
        *inputs, output = self.attention
        query, key, value = (part(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in inputs)
        query = rotate(query, angles)
        key = rotate(key, angles)
        places = torch.arange(LENGTH, device=x.device)
        visible = places[:, None] >= places
        return output(attend(query, key, value, visible[None]).transpose(1, 2).flatten(2))

    def mix_features(self, x):
        return self.down(gated(self.gate(x)) * self.up(x))

    def forward(self, x, angles):
        attended = self.mix_places(self.norms[0](x), angles)
        middle = x + attended
        return middle + self.mix_features(self.norms[1](middle))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = Weighted(WORDS, WIDTH)
        self.rotary = nn.Module()
        self.rotary.register_buffer("angles", torch.empty(2, LENGTH, WIDTH // HEADS // 2))
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = Norm(WIDTH), Product(WORDS, WIDTH)

    def forward(self, tokens):
        words = self.words.weight[tokens, :]
        x = words
        for block in self.blocks:
            x = block(x, self.rotary.angles)
        x = self.norm(x)
        return self.head(x)


def log_softmax(x):
    largest = x.max(-1, keepdim=True)[0]
    shifted = x - largest
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


def cross_entropy(logits, labels):
    surprises = -log_softmax(logits)
    return surprises.gather(-1, labels[..., None]).mean()


@torch.no_grad()
def update(model, moments):
    """Nothing but the weights changes in place, and zeros are made even when they go unused."""
    for weight in model.parameters():
        weight -= 1e-5 * weight
        old_mean = moments.get((weight, 1), torch.zeros_like(weight))
        old_square = moments.get((weight, 2), torch.zeros_like(weight))
        mean = 0.9 * old_mean + 0.1 * weight.grad
        square = 0.999 * old_square + 0.001 * weight.grad.square()
        weight -= 1e-3 * mean / (square.sqrt() + 1e-8)
        moments[weight, 1], moments[weight, 2] = mean, square


def batches():
    """Gives the batches of the warm-up, and then the one that is measured."""
    groups = (torch.randint(WORDS, (n, BATCH, LENGTH), device="cuda") for n in (WARM_UPS, 1))
    return [batch for group in groups for batch in group]


model, moments = on_device(Model), {}
inputs = batches()
labels = batches() if TRAINS else None
with torch.inference_mode(not TRAINS):
    for step, tokens in enumerate(inputs):
        if step == WARM_UPS:
            logits = loss = None
            torch.cuda.reset_peak_memory_stats()
        with torch.autocast("cuda", torch.bfloat16, enabled=AUTOCASTS):
            if not TRAINS:
                model(tokens)
                continue
            logits = model(tokens)
            loss = cross_entropy(logits, labels[step])
        loss.backward()
        update(model, moments)
        model.zero_grad()
print_figures()
