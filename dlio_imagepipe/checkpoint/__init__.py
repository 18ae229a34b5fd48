"""Writing checkpoints, and reading them back. Start at checkpointer.py.

plan.py tells each rank's files and tensors, shard.py makes their bytes, and one of writers/ stores them. schedule.py
tells when, folder.py where, and background.py writes beside training.
"""
