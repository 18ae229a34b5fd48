# PyTorch's DataLoader
_target_: dlio_imagepipe.loaders.pytorch.PytorchLoader
