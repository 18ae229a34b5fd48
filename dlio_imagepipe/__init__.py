"""A storage benchmark and a training input pipeline."""
