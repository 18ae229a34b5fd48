"""What consumes the batches: emulated or real accelerators."""
