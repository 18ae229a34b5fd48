"""What consumes the batches: emulated or real accelerators, and the feed to them."""
