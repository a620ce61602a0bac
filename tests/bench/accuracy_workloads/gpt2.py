"""Trains GPT-2 124M on batches of 8 x 1,024 tokens: gpt2.py STAGE.

The stages are those of "PyTorch Performance Tips" in rasbt/LLMs-from-scratch. Each one keeps the
changes of those before it.
"""

import sys

import torch
from figures import on_device, print_figures
from torch import nn
from torch.nn import functional

STAGES = ["baseline", "mask", "bfloat16", "native", "flash"]
WORDS, LENGTH, WIDTH, HEADS, LAYERS, BATCH, DROPOUT = 50257, 1024, 768, 12, 12, 8, 0.1


def has(stage):
    return STAGES.index(sys.argv[1]) >= STAGES.index(stage)


def split_heads(x):
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


class PlainAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.inputs = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.output = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("future", None if has("mask") else torch.empty(LENGTH, LENGTH))

    def forward(self, x):
        length = x.shape[1]
        key, query, value = (split_heads(linear(x)) for linear in self.inputs)
        scores = query @ key.mT
        if self.future is None:
            future = torch.ones(length, length, dtype=torch.bool, device=x.device).triu(1)
        else:
            future = self.future.bool()[:length, :length]
        scores.masked_fill_(future, -torch.inf)
        weights = (scores / key.shape[-1] ** 0.5).softmax(-1)
        weights = functional.dropout(weights, DROPOUT, self.training)
        return self.output((weights @ value).transpose(1, 2).flatten(2))


class FlashAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.inputs = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.output = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        parts = self.inputs(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            *parts, dropout_p=DROPOUT * self.training, is_causal=True
        )
        return self.output(mixed.transpose(1, 2).flatten(2))


class Norm(nn.LayerNorm):
    def forward(self, x):
        if has("native"):
            return super().forward(x)
        mean, variance = x.mean(-1, keepdim=True), x.var(-1, keepdim=True, correction=0)
        normal = (x - mean) / (variance + self.eps).sqrt()
        return self.weight * normal + self.bias


class Gelu(nn.Module):
    def forward(self, x):
        if has("native"):
            return functional.gelu(x, approximate="tanh")
        return 0.5 * x * (1 + ((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)).tanh())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = FlashAttention() if has("flash") else PlainAttention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), Gelu(), nn.Linear(4 * WIDTH, WIDTH))
        self.norms = nn.ModuleList(Norm(WIDTH) for _ in range(2))

    def forward(self, x):
        for norm, part in zip(self.norms, (self.attention, self.mlp), strict=True):
            x = functional.dropout(part(norm(x)), DROPOUT, self.training) + x
        return x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm, self.head = Norm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False)

    def forward(self, tokens):
        words = self.words(tokens)
        places = self.places(torch.arange(tokens.shape[1], device=tokens.device))
        x = functional.dropout(words + places, DROPOUT, self.training)
        x = self.blocks(x)
        x = self.norm(x)
        return self.head(x)


def loss_of_a_batch(model):
    tokens, labels = (torch.randint(WORDS, (BATCH, LENGTH)).cuda() for _ in range(2))
    logits = model(tokens)
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


model = on_device(Model).to(torch.bfloat16 if has("bfloat16") else torch.float32)
optimizer = torch.optim.AdamW(model.parameters(), fused=has("bfloat16") or None)
for step in range(4):
    optimizer.zero_grad()
    loss = loss_of_a_batch(model.train())
    loss.backward()
    optimizer.step()
    if step % 2 == 0:  # The source evaluates after its first step, and again from time to time.
        with torch.no_grad():
            for _ in range(2):
                loss_of_a_batch(model.eval())
print_figures()
