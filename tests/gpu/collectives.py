"""Real NCCL ranks that share one GPU: `torchrun --nproc-per-node N --master-addr 127.0.0.1 collectives.py MODE LATE`.

Rank LATE sleeps 60 ms in each of 12 steps, and STALL seconds before the tenth.
ddp    DistributedDataParallel over all ranks, and one all-reduce of 64 MiB
pairs  groups [0, 1] and [2, 3] each all-reduce by themselves: 16 MiB and 4 MiB
fsdp   FullyShardedDataParallel over all ranks
graph  an all-reduce of 4 MiB that is replayed from a graph
mixed  a group that is split off, an exchange of 1 MiB with each neighbour, and an all-to-all of 2 MiB
"""

import os
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn

STEPS = 12
MODE, LATE, RANK = sys.argv[1], int(sys.argv[2]), int(os.environ["RANK"])
SIZE = int(os.environ["WORLD_SIZE"])


def floats(mebibytes: int) -> torch.Tensor:
    return torch.zeros(mebibytes << 18, device="cuda")


def layers() -> nn.Module:
    return nn.Sequential(*[nn.Sequential(nn.Linear(1024, 1024), nn.GELU()) for _ in range(4)]).cuda()


def training(model: nn.Module, then: Callable[[], object]) -> Callable[[], object]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(4096, 1024, device="cuda")

    def step() -> None:
        model(inputs).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        then()

    return step


def ddp() -> Callable[[], object]:
    message = floats(64)
    model = nn.parallel.DistributedDataParallel(layers(), device_ids=[0], bucket_cap_mb=8)
    return training(model, lambda: dist.all_reduce(message))


def pairs() -> Callable[[], object]:
    group = [dist.new_group(pair) for pair in ([0, 1], [2, 3])][RANK // 2]
    message = floats((16, 4)[RANK // 2])
    return training(layers(), lambda: dist.all_reduce(message, group=group))


def fsdp() -> Callable[[], object]:
    from torch.distributed.fsdp import FullyShardedDataParallel

    return training(FullyShardedDataParallel(layers(), device_id=0), lambda: None)


def graph() -> Callable[[], object]:
    message = floats(4)
    dist.all_reduce(message)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        message.add_(1)
        dist.all_reduce(message)
    return lambda: (captured.replay(), message)


def mixed() -> Callable[[], object]:
    group = dist.split_group(split_ranks=[list(range(SIZE))])
    sent, received, mine, theirs = floats(1), floats(1), floats(2), floats(2)

    def step() -> None:
        dist.all_gather_into_tensor(floats(SIZE), sent, group=group)
        exchange = [
            dist.P2POp(dist.isend, sent, (RANK + 1) % SIZE),
            dist.P2POp(dist.irecv, received, (RANK - 1) % SIZE),
        ]
        for work in dist.batch_isend_irecv(exchange):
            work.wait()
        dist.all_to_all_single(theirs, mine)

    return step


def main() -> None:
    # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
    os.environ.update(NCCL_HOSTID=f"host-{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_RAS_ENABLE="0")
    os.environ.update(NCCL_P2P_DISABLE="1", NCCL_SHM_DISABLE="1", NCCL_IB_DISABLE="1")
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", device_id=torch.device("cuda:0") if MODE == "mixed" else None)
    step = {"ddp": ddp, "pairs": pairs, "fsdp": fsdp, "graph": graph, "mixed": mixed}[MODE]()
    for number in range(1, STEPS + 1):
        if RANK == LATE:
            time.sleep(float(os.environ.get("STALL", "0.06")) if number == 10 else 0.06)
        step()
        torch.cuda.synchronize()
    del step
    dist.destroy_process_group()


main()
