"""Scanning, the index, the manifest, generation and the plan."""
