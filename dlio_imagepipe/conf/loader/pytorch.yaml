# PyTorch's DataLoader
