"""Metrics, result files, the terminal summary and the report."""
