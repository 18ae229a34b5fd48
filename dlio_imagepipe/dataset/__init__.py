"""Datasets: the index of their samples, the generator and its manifest, and inspection."""
