"""The Ray Train driver: `python -m pipelines.cluster.driver JOB.json ADDRESS`."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from pipelines.cluster.children import exit_with_parent
from pipelines.cluster.job import Job


def _join(backend: str, store: str, rank: int, size: int) -> None:
    from torch import distributed

    distributed.init_process_group(backend, f"file://{store}", rank=rank, world_size=size)


class FileRendezvous(Backend):
    """Local workers meet through a file, because torch's TCP store listens on every interface."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        store = str(Path(tempfile.mkdtemp(dir=Path.home())) / "store")
        size = len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(i, _join, backend_config.backend, store, i, size)
                for i in range(size)
            ]
        )


@dataclass
class LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return FileRendezvous


def _work(config: dict[str, str]) -> None:
    import torch
    from ray.train.torch import get_device

    from pipelines.cluster import stages

    job = Job.model_validate_json(config["job"])
    if not job.settings.cluster.address:  # Ray would give each worker one thread.
        torch.set_num_threads(max(int(config["threads"]) // job.settings.cluster.workers, 1))
    ray.train.report(stages.run(job, get_device()))


def main(job: Job, address: str) -> None:
    import torch

    exit_with_parent()
    cluster = job.settings.cluster
    ray.init(address=address)
    with tempfile.TemporaryDirectory(dir=job.folder) as storage:
        TorchTrainer(
            _work,
            train_loop_config={"job": job.model_dump_json(), "threads": torch.get_num_threads()},
            torch_config=TorchConfig() if cluster.address else LoopbackConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=cluster.workers, use_gpu=cluster.gpus
            ),
            run_config=ray.train.RunConfig(name=job.objective, storage_path=storage),
        ).fit()


if __name__ == "__main__":
    main(Job.model_validate_json(Path(sys.argv[1]).read_bytes()), sys.argv[2])
