"""Data-parallel training: torchrun --nproc-per-node 2 examples/train_multi_worker.py FOLDER [EPOCHS]"""

import os
import sys

import torch
from torch import distributed, nn

from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T

if len(sys.argv) < 2 or "LOCAL_WORLD_SIZE" not in os.environ:
    sys.exit(__doc__)
folder, epochs = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 3
has_gpu_each = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu_each else "cpu"
if has_gpu_each:
    torch.cuda.set_device(device)
distributed.init_process_group("nccl" if has_gpu_each else "gloo")

# Every rank takes len(pipe) steps, so none waits for a gradient that never comes.
with ImagePipe(
    folder,
    batch_size=4,
    transforms=[T.RandomResizedCrop(32), T.RandomFlip()],
    layout="NCHW",
    device=device,
    rank=distributed.get_rank(),
    world_size=distributed.get_world_size(),
) as pipe:
    layers = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, len(pipe.classes))
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for epoch in range(epochs):
        counts = torch.zeros(2, device=device)
        for batch in pipe.epoch(epoch):
            labels = torch.from_numpy(batch.labels).to(device, non_blocking=True)
            logits = model(torch.from_dlpack(batch.data) / 127.5 - 1)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            counts[0] += (logits.argmax(1) == labels).sum()
            counts[1] += len(labels)
        distributed.all_reduce(counts)
        correct, seen = counts.tolist()
        if distributed.get_rank() == 0:
            print(f"epoch {epoch}: {seen:.0f} samples, accuracy {correct / seen:.3f}")

distributed.destroy_process_group()
