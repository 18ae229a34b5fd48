"""torchvision's ResNet-50 and Inception v3, untrained, and their step."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...core.errors import ConfigError

try:
    import torchvision
except RuntimeError:  # Beside PyTorch's CPU build, its CUDA build lacks two detection ops. The models need neither.
    for op in ("nms", "qnms"):
        torch.library.define(f"torchvision::{op}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    import torchvision

_BUILDERS = {
    "resnet50": torchvision.models.resnet50,
    "inception3": lambda: torchvision.models.inception_v3(init_weights=False),  # its own initialisation takes seconds
}
_SIDE_LOSS_WEIGHT = 0.4


class Trainer:
    def __init__(self, name: str, layout: str, gpu: int | None, training: bool) -> None:
        self._on_gpu, self._channels_first, self._training = gpu is not None, layout == "NCHW", training
        self._device = torch.device("cpu") if gpu is None else _claim_gpu(gpu)
        self._format = torch.channels_last if self._on_gpu else torch.contiguous_format
        self._model = _BUILDERS[name]().to(self._device, memory_format=self._format).train(training)
        self._optimizer = torch.optim.SGD(self._model.parameters(), 0.01, momentum=0.9, fused=self._on_gpu or None)
        self._scaler = torch.amp.GradScaler("cuda", enabled=self._on_gpu and training)

    def launch(self, images: Any, labels: NDArray[np.int64]) -> None:
        if isinstance(images, np.ndarray):  # torch warns of read-only memory, as the synthetic batch is
            images = images if images.flags.writeable else images.copy()
        images = torch.from_dlpack(images)
        images = images if self._channels_first else images.permute(0, 3, 1, 2)
        images = images.to(torch.float32, memory_format=self._format) / 127.5 - 1
        targets = torch.from_numpy(labels).to(self._device, non_blocking=True)
        if side_classifier := getattr(self._model, "AuxLogits", None):  # its batch norm needs two samples to train
            side_classifier.train(self._training and len(labels) > 1)
        with torch.set_grad_enabled(self._training), torch.autocast("cuda", torch.float16, enabled=self._on_gpu):
            outputs = self._model(images)
            logits, *side = outputs if isinstance(outputs, tuple) else (outputs,)
            loss = torch.nn.functional.cross_entropy(logits, targets)
            loss = loss + _SIDE_LOSS_WEIGHT * sum(torch.nn.functional.cross_entropy(out, targets) for out in side)
        if self._training:
            self._optimizer.zero_grad()
            self._scaler.scale(loss).backward()
            self._scaler.step(self._optimizer)
            self._scaler.update()

    def wait(self) -> None:
        if self._on_gpu:  # only the step's stream, so that the next batch's copy goes on
            done = torch.cuda.Event(blocking=True)
            done.record()
            done.synchronize()


def _claim_gpu(ordinal: int) -> torch.device:
    if ordinal >= torch.cuda.device_count():
        raise ConfigError(
            f"feed=cuda sends batches to GPU {ordinal}, which PyTorch {torch.__version__} does not see. "
            "Install its CUDA build, or use feed=host for a step on the CPU."
        )
    torch.cuda.set_device(ordinal)
    torch.backends.cudnn.benchmark = True
    return torch.device("cuda", ordinal)
