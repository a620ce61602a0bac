"""Makes large requests with the seed that it is given, and frees them in random order."""

import random
import sys

import torch

rng = random.Random(int(sys.argv[1]))
usual = [int(2 ** rng.uniform(20, 30)) for _ in range(6)]
live = []
for _ in range(300):
    size = rng.choice([rng.choice(usual), int(2 ** rng.uniform(19, 30.5))])
    live.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    while len(live) > rng.randrange(3, 25):
        del live[rng.randrange(len(live))]
