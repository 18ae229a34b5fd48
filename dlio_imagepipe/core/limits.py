"""Sizes past which a file is refused before anything large is allocated. native/engine/limits.h has the same."""

MAX_IMAGE_SIDE = 65_535
MAX_IMAGE_PIXELS = 1 << 28
MAX_EXTENT_BYTES = 1 << 33  # what is held at once for one sample, record, chunk or inflated member
MAX_AXES = 32
MAX_DEFLATE_RATIO = 1_032  # the most that the deflate format can reach
# How far skipping looks for a readable sample. Past it a dataset is gone, and searching it all could take hours.
MAX_FILES_SEARCHED = 1_000
