# No I/O: the ceiling that others are held against
