"""One of the two processes of `test_two_processes_agree_with_one`."""

import os
import sys
from pathlib import Path

import torch
from torch.nn.parallel import DistributedDataParallel
from toys import attach, data, flat, mlp, train

import leanfit as lf
from leanfit.regularizers.pruning import Prune

folder, rank = Path(sys.argv[1]), int(sys.argv[2])
store = torch.distributed.FileStore(str(folder / "store"), 2)
torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
half, found = tuple(tensor.chunk(2)[rank] for tensor in data()), {}

model = DistributedDataParallel(mlp())
with attach(model, lf.L1(0.01), lf.L2(0.1), lf.WeightAverage(0.5)) as run:
    train(run, half, 3, model=model)
    found["validation"] = run.validate(lambda: rank)
found["weights"] = flat(model)

model = DistributedDataParallel(mlp())
with attach(model, lf.Dropout(), lf.DropConnect(0.1), Prune(0.5), steps=3) as run:
    train(run, half, 3, model=model)
found |= {"noisy weights": flat(model), "mask": run.masks()["2"]}
torch.save(found, folder / f"{rank}.pt")
torch.distributed.barrier()
os._exit(0)  # Gloo's threads sometimes abort an interpreter that shuts down in order.
