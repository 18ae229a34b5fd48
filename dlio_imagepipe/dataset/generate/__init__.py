"""Synthetic datasets. Start at `ensure_dataset`, in ensure.py.

placement.py chooses the folder, content/ makes the samples, and writing.py stores each rank's share of the files.
"""
