"""The process that owns the local Ray. `LocalRay` starts it, with the environment it needs."""

import shutil
import sys
from pathlib import Path

import ray

from pipelines.cluster.children import parent_gone
from pipelines.cluster.local import ADDRESS_FILE

OBJECT_STORE_BYTES = 100 * 2**20  # Workers read their rows from disk.


def main(home: Path, cpus: int) -> None:
    ray.init(
        address="local",
        num_cpus=cpus,
        include_dashboard=False,
        object_store_memory=OBJECT_STORE_BYTES,
        log_to_driver=False,
        _node_ip_address="127.0.0.1",
        _temp_dir=str(home / "ray"),
    )
    partial = home / "partial"
    partial.write_text(ray.get_runtime_context().gcs_address)
    partial.rename(home / ADDRESS_FILE)
    parent_gone()
    ray.shutdown()
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
