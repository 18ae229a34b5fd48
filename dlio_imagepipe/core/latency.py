"""The buckets of every latency histogram. Bucket i counts times from 2^(i/8) up to 2^((i+1)/8) nanoseconds."""

import math

LATENCY_BUCKETS_PER_OCTAVE = 8
LATENCY_BUCKETS = 44 * LATENCY_BUCKETS_PER_OCTAVE


def bucket_of(seconds: float) -> int:
    return min(int(math.log2(max(seconds * 1e9, 1.0)) * LATENCY_BUCKETS_PER_OCTAVE), LATENCY_BUCKETS - 1)
