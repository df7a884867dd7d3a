"""The Ray Train driver: `python -m pipelines.cluster.driver JOB.json ADDRESS`."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from pipelines.cluster.children import exit_with_parent
from pipelines.cluster.job import Job
from pipelines.memory import rare_collections, reusing_memory

# Each starts an actor, which takes seconds. Workers read their own rows, and a local Ray leaves
# nothing to clean, since it ends with the run.
UNUSED_CALLBACKS = ("DatasetsCallback", "PlacementGroupCleanerCallback")


def _join(store: str, rank: int, size: int) -> None:
    with rare_collections():
        from torch import distributed

    distributed.init_process_group(init_method=f"file://{store}", rank=rank, world_size=size)


class FileRendezvous(Backend):
    """Local workers meet through a file, because torch's TCP store listens on every interface."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        store = str(Path(tempfile.mkdtemp(dir=Path.home())) / "store")
        size = len(worker_group)
        ray.get([worker_group.execute_single_async(i, _join, store, i, size) for i in range(size)])


class LoopbackConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return FileRendezvous


class LocalTrainer(DataParallelTrainer):
    """What `TorchTrainer` builds on. With it, neither the driver nor the controller loads torch."""

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if type(each).__name__ not in UNUSED_CALLBACKS]


def _work(config: dict[str, str]) -> None:
    with rare_collections(), reusing_memory():
        import torch
        from ray.train.torch import get_device

        from pipelines.cluster import stages

        job, device = Job.model_validate_json(config["job"]), get_device()
        if not job.settings.cluster.address:  # Ray would give each worker one thread.
            torch.set_num_threads(max(job.threads // job.settings.cluster.workers, 1))
        if device.type == "cuda":
            torch.cuda.set_device(device)
        ray.train.report(stages.run(job, device))


def main(job: Job, address: str) -> None:
    exit_with_parent()
    cluster = job.settings.cluster
    ray.init(address=address)
    with tempfile.TemporaryDirectory(dir=job.folder) as storage:
        options: dict[str, Any] = {
            "train_loop_config": {"job": job.model_dump_json()},
            "scaling_config": ray.train.ScalingConfig(
                num_workers=cluster.workers, use_gpu=cluster.gpus
            ),
            "run_config": ray.train.RunConfig(name=job.objective, storage_path=storage),
        }
        if cluster.address:
            from ray.train.torch import TorchTrainer

            TorchTrainer(_work, **options).fit()
        else:
            LocalTrainer(_work, backend_config=LoopbackConfig(), **options).fit()


if __name__ == "__main__":
    main(Job.model_validate_json(Path(sys.argv[1]).read_bytes()), sys.argv[2])
