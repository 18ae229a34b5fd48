"""Train a small PyTorch model on class directories: python examples/train_torch.py FOLDER [EPOCHS]"""

import sys

import torch
from torch import nn

from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T

if len(sys.argv) < 2:
    sys.exit(__doc__)
folder, epochs = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 3
device = "cuda" if torch.cuda.is_available() else "cpu"
transforms = [T.RandomResizedCrop(32), T.RandomFlip()]

with ImagePipe(folder, batch_size=8, transforms=transforms, layout="NCHW", device=device) as pipe:
    layers = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, len(pipe.classes))
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for epoch in range(epochs):
        correct = seen = 0
        for batch in pipe.epoch(epoch):
            images = torch.from_dlpack(batch.data) / 127.5 - 1
            labels = torch.from_numpy(batch.labels).to(device, non_blocking=True)
            logits = model(images)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            correct, seen = correct + (logits.argmax(1) == labels).sum(), seen + len(labels)
        print(f"epoch {epoch}: accuracy {correct / seen:.3f}")
