"""Rank 0 of a job that trains Llama 3.1 8B with FSDP2, on 2 x 8,192 tokens for each rank.

The precision, the sharding and the choice of what to recompute are those of pytorch/torchtitan at
the end of 2024. GPUMEMTRACE_SIM_WORLD_SIZE gives the number of ranks.
"""

import os
from collections import Counter
from functools import partial

import torch
from figures import print_figures
from torch import distributed, nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn import functional
from torch.utils.checkpoint import create_selective_checkpoint_contexts

WORDS, WIDTH, INNER, LAYERS, HEAD, SHARING = 128256, 4096, 14336, 32, 128, 4
BATCH, LENGTH = 2, 8192
Linear = partial(nn.Linear, bias=False)


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(WIDTH))

    def forward(self, x):
        return self.normal(x.float()).type_as(x) * self.weight

    @staticmethod
    def normal(x):
        return x * (x.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()


def rotate(tensors, turns):
    numbers = [torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) for x in tensors]
    turned = [torch.view_as_real(x * turns[:, None]).flatten(3) for x in numbers]
    return [x.bfloat16() for x in turned]


def share(x):
    return x[:, :, :, None].expand(-1, -1, -1, SHARING, -1).flatten(2, 3)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inputs = nn.ModuleList(Linear(WIDTH, WIDTH // n) for n in (1, SHARING, SHARING))
        self.output = Linear(WIDTH, WIDTH)
        self.gate, self.down = Linear(WIDTH, INNER), Linear(INNER, WIDTH)
        self.up = Linear(WIDTH, INNER)
        self.norms = nn.ModuleList(Norm() for _ in range(2))

    def mix_places(self, x, turns):
        query, key, value = (part(x).unflatten(-1, (-1, HEAD)) for part in self.inputs)
        query, key = rotate((query, key), turns)
        key, value = share(key), share(value)
        heads = (part.transpose(1, 2) for part in (query, key, value))
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        return self.output(mixed.transpose(1, 2).flatten(2))

    def mix_features(self, x):
        return self.down(functional.silu(self.gate(x)) * self.up(x))

    def forward(self, x, turns):
        x = x + self.mix_places(self.norms[0](x), turns)
        return x + self.mix_features(self.norms[1](x))


def what_to_keep():
    """Keeps the result of attention and of every other product, and recomputes the rest."""
    products = Counter()

    def is_kept(context, operation, *arguments, **options):
        if operation == torch.ops.aten.mm.default:
            products[context.is_recompute] += 1
            return products[context.is_recompute] % 2 == 1
        return "_scaled_dot_product_" in str(operation)

    return create_selective_checkpoint_contexts(is_kept)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.register_buffer("turns", torch.empty(LENGTH, HEAD // 2, dtype=torch.complex64))
        self.blocks = nn.ModuleList(
            checkpoint_wrapper(Block(), context_fn=what_to_keep, preserve_rng_state=False)
            for _ in range(LAYERS)
        )
        self.norm, self.head = Norm(), Linear(WIDTH, WORDS)

    def forward(self, tokens):
        x = self.words(tokens)
        for block in self.blocks:
            x = block(x, self.turns)
        x = self.norm(x)
        return self.head(x)


ranks = int(os.environ["GPUMEMTRACE_SIM_WORLD_SIZE"])
torch.cuda.set_device(0)
distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=ranks)
with torch.device("meta"):
    model = Model()
precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
for block in model.blocks:
    fully_shard(block, mp_policy=precision, reshard_after_forward=block is not model.blocks[-1])
# In the source's release of PyTorch, the root's weights stayed gathered whatever it asked for.
fully_shard(model, mp_policy=precision, reshard_after_forward=False)
model.to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
for _ in range(3):
    tokens, labels = (torch.randint(WORDS, (BATCH, LENGTH)).cuda() for _ in range(2))
    optimizer.zero_grad()
    logits = model(tokens)
    loss = functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
    del logits
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()
print_figures()
distributed.destroy_process_group()
