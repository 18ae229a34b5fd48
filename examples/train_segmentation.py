"""Train a PyTorch model to find spots in detector frames: python examples/train_segmentation.py FOLDER [EPOCHS]

Each HDF5 file of the folder has the datasets `frames` and `masks`. A dead pixel holds the greatest value of its type.
"""

import sys

import numpy as np
import torch
from torch import nn

from dlio_imagepipe import Batch, ImagePipe
from dlio_imagepipe import transforms as T

if len(sys.argv) < 2:
    sys.exit(__doc__)
folder, epochs = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 3
device = "cuda" if torch.cuda.is_available() else "cpu"


def without_dead_pixels(batch: Batch, epoch: int) -> np.ndarray:
    counts = np.where(batch.data == np.iinfo(batch.data.dtype).max, 0, batch.data)
    return np.log1p(counts, dtype=np.float32)[:, np.newaxis]


with ImagePipe(
    folder,
    batch_size=8,
    key="frames",
    target_key="masks",
    transforms=[T.RandomCrop(24), T.RandomFlip()],
    last_step=without_dead_pixels,
    device=device,
) as pipe:
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 2, 1)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for epoch in range(epochs):
        both = either = 0
        for batch in pipe.epoch(epoch):
            frames, masks = torch.from_dlpack(batch.data), torch.from_numpy(batch.targets).to(device).long()
            logits = model(frames)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, masks).backward()
            optimizer.step()
            found = logits.argmax(1)
            both, either = both + (found & masks).sum(), either + (found | masks).sum()
        print(f"epoch {epoch}: intersection over union {both / either:.3f}")
