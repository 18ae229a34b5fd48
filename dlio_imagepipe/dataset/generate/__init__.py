"""Synthetic datasets: what their samples hold, where they go, and how the ranks write them."""
