"""Works for ever on another thread than the main one: on_a_thread.py train|serve."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn


def work(trains):
    model = nn.Sequential(nn.Linear(1024, 1024, bias=False)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9) if trains else None
    begun = 0
    try:
        while begun < 100:
            begun += 1
            output = model(torch.ones(8, 1024, device="cuda"))
            if trains:
                output.sum().backward()
                optimizer.step()  # The state.
    finally:
        print(f"begun={begun}")


try:
    if sys.argv[1] == "train":
        threading.Thread(target=work, args=[True]).start()
        threading.Event().wait()
    else:
        with ThreadPoolExecutor() as pool:
            pool.submit(work, False).result()
    print("ran_on=1")
finally:
    print("cleaned_up=1")
