"""Trains a small GPT, and runs the operations that PyTorch takes from CUB."""

import torch
from torch import nn

WORDS, WIDTH, LENGTH = 50304, 256, 1024

embedding, head = nn.Embedding(WORDS, WIDTH, device="cuda"), nn.Linear(WIDTH, WORDS, device="cuda")
block = nn.TransformerEncoderLayer(WIDTH, 4, batch_first=True, norm_first=True, device="cuda")
optimizer = torch.optim.AdamW(nn.ModuleList([embedding, block, head]).parameters(), fused=True)
tokens = torch.randint(WORDS, (8, LENGTH)).cuda()
mask = nn.Transformer.generate_square_subsequent_mask(LENGTH, device="cuda")
for half in (False, True):
    with torch.autocast("cuda", enabled=half):
        logits = head(block(embedding(tokens), mask, is_causal=True))
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()

values = torch.randn(8, 50000, device="cuda")
results = values.view(-1).sort(), values.view(-1).cumsum(0), values.topk(50), values.nonzero()
print("capability", *torch.cuda.get_device_capability())
