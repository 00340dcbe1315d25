"""PyTorch loops for always_on.py, none of which marks its steps: `always_on_job.py MODE`."""

import itertools
import os
import random
import sys
import time

import torch

mode = sys.argv[1]
model = torch.nn.Sequential(
    *[torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.GELU()) for _ in range(12)]
).cuda()
optimizer = torch.optim.AdamW(model.parameters())
inputs = torch.randn(256, 512, device="cuda")


def train(seconds):
    """At least one step."""
    end = time.monotonic() + seconds
    while True:
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        if time.monotonic() >= end:
            return


if mode == "slow-step":
    train(8)
    time.sleep(1.5)
    train(2)
elif mode == "compiling":
    train(4)
    torch.compile(lambda x: (x.sin() * x).sum())(inputs).item()
    train(2)
elif mode == "idle-server":
    for pause in [3, 12, 1, 2]:
        with torch.no_grad():
            for _ in range(random.Random(pause).randrange(20, 200)):
                model(inputs).argmax().item()
        time.sleep(pause)
elif mode == "neighbour":
    square = torch.randn(4096, 4096, device="cuda")
    while not os.path.exists("enough"):
        (square @ square).sum().item()
elif mode == "until-told":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        inputs.neg()
    for step in itertools.count(1):
        # The only kernel of its name.
        inputs.erfinv()
        graph.replay()
        train(0)
        if step == 20:
            open("running", "w").close()
        if os.path.exists("enough"):
            break
    torch.cuda.synchronize()
    print(step)
