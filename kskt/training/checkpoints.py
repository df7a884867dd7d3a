"""All that a run needs to continue, on any number of workers, in a folder or at a storage URL.

Each worker writes its own part. The index comes last, so a checkpoint without one was cut short.
"""

import warnings
from typing import Any

import fsspec
import torch
from torch import Tensor

from kskt.training import workers

INDEX = ".metadata"


def _state(model: Any, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = {name: b for name, b in model.named_buffers() if name.endswith("budget_edges")}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            moments = optimizer.state[parameter]
            if not moments:  # As AdamW's first step would make them.
                moments["step"] = torch.zeros((), device=parameter.device)
                moments |= {key: torch.zeros_like(parameter) for key in ("exp_avg", "exp_avg_sq")}
            state |= {name: parameter.detach()} | {f"{name}/{k}": v for k, v in moments.items()}
    return state


def saved_steps(folder: str) -> list[int]:
    files, root = fsspec.url_to_fs(folder, use_listings_cache=False)
    found = files.ls(root, detail=False) if files.exists(root) else []
    named = (path.rstrip("/").rpartition("/step-") for path in found)
    return sorted(
        int(step)
        for *_, step in named
        if step.isdigit() and files.exists(f"{root}/step-{step}/{INDEX}")
    )


def save(folder: str, step: int, model: Any, optimizer: torch.optim.Optimizer, keep: int) -> None:
    from torch.distributed.checkpoint import state_dict_saver

    files, root = fsspec.url_to_fs(folder, use_listings_cache=False)
    if workers.rank() == 0 and files.exists(cut_short := f"{root}/step-{step}"):
        files.rm(cut_short, recursive=True)
    workers.most(0, model.device)  # Nobody writes before that is gone.
    with warnings.catch_warnings(action="ignore"):  # It warns of a single process.
        state_dict_saver.save(_state(model, optimizer), checkpoint_id=f"{folder}/step-{step}")
    for old in saved_steps(folder)[:-keep] if workers.rank() == 0 else ():
        files.rm(f"{root}/step-{old}/{INDEX}")
        files.rm(f"{root}/step-{old}", recursive=True)


def restore(folder: str, model: Any, optimizer: torch.optim.Optimizer) -> int:
    """The number of steps already taken: 0 without a checkpoint."""
    step = max(saved_steps(folder), default=0)
    if step:
        from torch.distributed.checkpoint import state_dict_loader

        with warnings.catch_warnings(action="ignore"):
            state_dict_loader.load(_state(model, optimizer), checkpoint_id=f"{folder}/step-{step}")
    return step
