"""A training job, as it is handed to the driver and its workers."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pipelines.settings import Settings
from pipelines.workspace import METRICS


class Job(BaseModel):
    objective: Literal["sft", "dpo", "rapo"]
    start: str
    rows: Path
    discriminators: tuple[Path, Path] | None
    folder: Path
    output: Path
    threads: int  # of this machine, which local workers divide
    settings: Settings

    @property
    def metrics_file(self) -> Path:
        return self.folder / METRICS

    @property
    def error_file(self) -> Path:
        """Holds the message of a failure that the user can mend."""
        return self.folder / "error.txt"
