"""Checks of CUDA tensors that only copy them, so that they run on a GPU and on the simulator.

Each runs on every rank of the default group, given the rank's device.
"""

from datetime import timedelta

import switchyard
import torch
import torch.distributed as dist
from forked import same, values
from torch import Tensor


def reductions(rank: int, size: int, device: torch.device) -> None:
    for count, dtype, async_op in ((7, torch.float32, False), (40_000, torch.bfloat16, True)):
        inputs = [values(other, size * count, dtype) for other in range(size)]
        expected = torch.stack(inputs).sum(0)
        # The clones are still on the stream when the calls start.
        whole, part = inputs[rank].to(device).clone(), inputs[rank][:count].to(device)
        works = [
            dist.reduce_scatter_tensor(part, whole.clone(), async_op=async_op),
            dist.all_reduce(whole, async_op=async_op),
        ]
        for work in works * async_op:
            work.wait()
        same([whole.cpu(), part.cpu()], [expected, expected.chunk(size)[rank]])


def operators(rank: int, size: int, device: torch.device) -> None:
    factor = torch.tensor([rank + 1.0])
    for op, expected in (
        (dist.ReduceOp.AVG, (size + 1) / 2),
        (dist.ReduceOp.MAX, size),
        (dist._make_nccl_premul_sum(2.0), size * (size + 1)),
        (dist._make_nccl_premul_sum(factor.to(device)), sum(n * n for n in range(size + 1))),
    ):
        tensor = factor.repeat(5).to(device)
        dist.all_reduce(tensor, op)
        same(tensor.cpu(), torch.full((5,), float(expected)))


def lists(rank: int, size: int, device: torch.device) -> None:
    def blanks(like: list[Tensor]) -> list[Tensor]:
        return [torch.zeros_like(tensor).to(device) for tensor in like]

    everyones = [values(other, 9) for other in range(size)]
    gathered = blanks(everyones)
    dist.all_gather(gathered, everyones[rank].to(device), async_op=True).wait()
    same([tensor.cpu() for tensor in gathered], everyones)
    sent = [values(10 * rank + other, 3 + rank + other).to(device) for other in range(size)]
    expected = [values(10 * other + rank, 3 + rank + other) for other in range(size)]
    received = blanks(expected)
    dist.all_to_all(received, sent)
    same([tensor.cpu() for tensor in received], expected)
    dist.broadcast(gathered[rank], 0)
    same(gathered[rank].cpu(), everyones[0])


def futures(rank: int, size: int, device: torch.device) -> None:
    tensor = torch.ones(1000).to(device)
    same(
        dist.all_reduce(tensor, async_op=True).get_future().wait()[0].cpu()[0],
        torch.tensor(1.0) * size,
    )
    work = dist.all_reduce(tensor, async_op=True)
    work.wait(timedelta(seconds=100))
    assert work.is_completed()
    dist.barrier()


def messages(rank: int, size: int, device: torch.device) -> None:
    count, after, before = 300_000, (rank + 1) % size, (rank - 1) % size
    received = torch.zeros(count).to(device)
    batch = [
        dist.P2POp(dist.isend, values(rank, count).to(device), after),
        dist.P2POp(dist.irecv, received, before),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(received.cpu(), values(before, count))
    if rank < 2:
        (dist.recv if rank else dist.send)(received, 1 - rank)
        same(received.cpu(), values(size - 1, count))


def views(rank: int, size: int, device: torch.device) -> None:
    both = values(rank, (50, 2)).to(device)
    dist.all_reduce(both[:, 0], async_op=True).wait()
    expected = values(rank, (50, 2))
    expected[:, 0] = sum(values(other, (50, 2))[:, 0] for other in range(size))
    same(both.cpu(), expected)


def windows(rank: int, size: int, device: torch.device) -> None:
    after, before = (rank + 1) % size, (rank - 1) % size
    with switchyard.Window((2, 500), torch.int32, device) as window:
        window.put(values(rank, 500, torch.int32).to(device), after, 500, signal=1)
        window.wait(before, 1, signal=1)
        same(window.tensor[1].cpu(), values(before, 500, torch.int32))


def direct_operators(rank: int, size: int, device: torch.device) -> None:
    ops, name = torch.ops.switchyard, dist.group.WORLD.group_name
    inputs = [values(other, (2 * size, 500)) for other in range(size)]
    expected, x = torch.stack(inputs).sum(0), inputs[rank].to(device)
    earlier = x.clone()
    work = dist.all_reduce(earlier, async_op=True)
    same(ops.all_reduce(x, name).cpu(), expected)
    same(ops.all_gather(x, name).cpu(), torch.cat(inputs))
    same(ops.reduce_scatter(x, name).cpu(), expected.chunk(size)[rank])
    work.wait()
    same(earlier.cpu(), expected)
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        ops.all_reduce_(x, name)
    for replays in range(2):
        graph.replay()
        same(x.cpu(), expected * size**replays)
    x, residual, weight = (t.to(device) for t in (inputs[rank], expected, torch.ones(500)))
    ops.all_reduce_rmsnorm_(x, residual, weight, 1e-5, name, 0)
    same(residual.cpu(), 2 * expected)
    torch.testing.assert_close(x.cpu(), torch.rms_norm(2 * expected, (500,), eps=1e-5))


def pytorchs_windows(rank: int, size: int, device: torch.device, mapped: bool = False) -> None:
    if not hasattr(dist.distributed_c10d, "_new_window"):
        return
    after, before = (rank + 1) % size, (rank - 1) % size
    tensor = switchyard.zeros((2, 500), torch.int32, device)
    window = dist.distributed_c10d._new_window(tensor)
    for row, is_async in enumerate((False, True)):
        window.put(values(rank + row, 500, torch.int32).to(device), after, 500 * row, is_async)
        window.wait_signal(before, is_async).wait()
        same(tensor[row].cpu(), values(before + row, 500, torch.int32))
    window.signal(before, False)
    window.wait_signal(after, False)
    if mapped or window.get_attr(after).access_type.name == "UNIFIED":
        same(window.map_remote_tensor(after).view(-1)[:500].cpu(), values(rank, 500, torch.int32))
    window.tensor_deregister()


ON_ANY_BACKEND = (reductions, operators, lists, futures, messages)
ON_OURS = (*ON_ANY_BACKEND, views, windows, direct_operators, pytorchs_windows)
