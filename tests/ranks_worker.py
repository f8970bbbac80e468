"""Run each case of ``test_ranks`` in this process, as one of two ranks that torchrun started."""

import json
import sys

import torch
from support import fit

torch.set_num_threads(1)
data, cases = sys.argv[1], json.loads(sys.argv[2])
for name, (method, scenario, *extra) in cases.items():
    trained = fit(
        data, f"two/{name}", method, *extra, "--trainer.devices", 2, "--trainer.strategy", "ddp", scenario=scenario
    )
    state = {key: value for key, value in trained.state_dict().items() if isinstance(value, torch.Tensor)}
    torch.save(state, f"two/{name}/rank{trained.global_rank}.pt")
