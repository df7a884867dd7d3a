"""All that a run needs to continue, in one safetensors file that appears by a rename."""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

FILE_NAME = "checkpoint.safetensors"


def _changing(model: Any) -> dict[str, torch.Tensor]:
    weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
    return weights | {name: b for name, b in model.named_buffers() if name.endswith("budget_edges")}


def saved_step(folder: Path) -> int:
    if not (folder / FILE_NAME).exists():
        return 0
    with safe_open(folder / FILE_NAME, "pt") as file:
        return int(file.metadata()["step"])


def save(folder: Path, step: int, model: Any, optimizer: torch.optim.Optimizer) -> None:
    tensors = {f"model/{name}": tensor.detach() for name, tensor in _changing(model).items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{key}": value for key, value in state.items()}
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{FILE_NAME}.partial"
    save_file(tensors, partial, metadata={"step": str(step)})
    partial.replace(folder / FILE_NAME)


@torch.no_grad()
def restore(folder: Path, model: Any, optimizer: torch.optim.Optimizer) -> int:
    """The number of steps already taken: 0 without a checkpoint."""
    step = saved_step(folder)
    if step:
        tensors = load_file(folder / FILE_NAME)
        for name, tensor in _changing(model).items():
            tensor.copy_(tensors.pop(f"model/{name}"))
        state = optimizer.state_dict()
        for name, tensor in tensors.items():
            _, index, key = name.split("/")
            state["state"].setdefault(int(index), {})[key] = tensor
        optimizer.load_state_dict(state)
    return step
