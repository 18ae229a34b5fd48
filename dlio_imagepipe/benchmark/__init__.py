"""The benchmark: one more user of the library, and the only one that knows MPI."""
