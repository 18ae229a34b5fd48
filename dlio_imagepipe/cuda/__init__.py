"""Batches on a GPU, through NVIDIA's driver API alone. docs/gpu.md describes the life of each buffer."""
