"""Generates text with Hugging Face's transformers, and prints the number of new tokens."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

shape = {"hidden_size": 512, "intermediate_size": 512, "num_attention_heads": 4}
config = LlamaConfig(vocab_size=32_000, num_hidden_layers=1, eos_token_id=None, **shape)
with torch.device("cuda"):
    model = LlamaForCausalLM(config).eval()
modes = {
    "greedy": {},
    "sampled": {"do_sample": True},
    "static": {"cache_implementation": "static", "disable_compile": True},
    "beams": {"num_beams": 2, "eos_token_id": 2},
    "until_the_end": {"eos_token_id": [0, 2]},
}
for name in sys.argv[1:]:
    prompt = torch.randint(3, 1000, (4, 32)).cuda()
    options = {"attention_mask": torch.ones_like(prompt), "pad_token_id": 0, **modes[name]}
    print(f"{name}={model.generate(prompt, max_new_tokens=12, **options).shape[1] - 32}")
