"""The two ways in, from the command line and from Python, and the task that each starts."""
