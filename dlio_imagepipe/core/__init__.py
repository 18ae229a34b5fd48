"""What every other layer builds on: errors, units, limits, and the facts of this process."""
