"""Initialising a torch DTensor: each process draws only its own shard, and the whole is the same on any mesh.

python examples/sharded_init.py
"""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, empty

import opreg

SHAPE, KEY = (301, 65), opreg.Key(42).fold_in("layer0.weight")


def local_region(tensor):
    """The slices of a DTensor that this process holds. `Shard` cuts an axis as torch.chunk does."""
    mesh, spans = tensor.device_mesh, [range(length) for length in tensor.shape]
    for placement, count, index in zip(tensor.placements, mesh.shape, mesh.get_coordinate(), strict=True):
        if type(placement) is Shard:
            step = -(-len(spans[placement.dim]) // count)
            spans[placement.dim] = spans[placement.dim][index * step : (index + 1) * step]
        elif not placement.is_replicate():
            raise ValueError(f"{placement} is not one block of the tensor")
    return tuple(slice(span.start, span.stop) for span in spans)


@torch.no_grad()
def normal_(tensor, std, key):
    """Fill a DTensor in place, with no communication."""
    opreg.normal(std=std, size=tensor.shape, region=local_region(tensor), out=tensor.to_local(), rng=key)
    return tensor


def work(rank, processes, meeting_file):
    dist.init_process_group("gloo", store=dist.FileStore(meeting_file, processes), rank=rank, world_size=processes)
    mesh = init_device_mesh("cpu", (processes,))
    unsharded = opreg.normal(std=0.02, size=SHAPE, like=torch.empty(0), rng=KEY)
    for placement in Shard(0), Shard(1), Replicate():
        weight = normal_(torch.nn.Parameter(empty(SHAPE, device_mesh=mesh, placements=[placement])), 0.02, KEY)
        equal = torch.equal(weight.full_tensor(), unsharded)
        if rank == processes - 1:
            print(f"{placement!r}: the last process holds {tuple(weight.to_local().shape)}; equal: {equal}", flush=True)
    dist.destroy_process_group()


def main(processes=2):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (processes, os.path.join(folder, "meeting")), processes)


if __name__ == "__main__":
    main()
