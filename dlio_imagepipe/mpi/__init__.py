"""The ranks of a job: how they start, where they are, how they talk, and how they end."""
