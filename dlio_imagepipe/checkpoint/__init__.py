"""Writing checkpoints, and reading them back."""
