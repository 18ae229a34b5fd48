"""When checkpoints are due."""

import time
from dataclasses import dataclass

from ..config.schema import Checkpoint

_SLEEP_SECONDS = 0.05  # the watchdog takes a thread that never runs for a hung one


@dataclass(frozen=True)
class Schedule:
    settings: Checkpoint
    training: bool = True
    epochs: int | None = None  # where it is known

    def due_after_step(self, step: int) -> bool:
        every = self.settings.steps_between_checkpoints
        return every is not None and step % every == 0

    def due_after_epoch(self, epoch: int) -> bool:
        since = epoch - self.settings.checkpoint_after_epoch
        by_epochs = self.settings.steps_between_checkpoints is None
        return by_epochs and since >= 0 and since % self.settings.epochs_between_checkpoints == 0

    @property
    def expected_writes(self) -> int:
        """The number of checkpoints, or 1 where it depends on the dataset's size or on unknown epochs."""
        settings = self.settings
        if not self.training:
            return settings.num_checkpoints_write
        if settings.steps_between_checkpoints or self.epochs is None:
            return 1
        return len(range(settings.checkpoint_after_epoch, self.epochs + 1, settings.epochs_between_checkpoints))

    def pause(self) -> None:
        """In a run without training, sleep for the time that training would take between two checkpoints."""
        end = time.monotonic() + (0 if self.training else self.settings.time_between_checkpoints)
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _SLEEP_SECONDS))
