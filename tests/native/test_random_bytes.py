import hashlib

from dlio_imagepipe._engine import fill_random


def test_each_instruction_set_makes_the_first_releases_bytes(instruction_sets):
    for _ in instruction_sets():
        digest = hashlib.sha256()
        for size in (*range(140), 100003):
            fill_random(content := bytearray(size), 2**52 - size, size << 32 | 7)
            digest.update(content)
        assert digest.hexdigest()[:16] == "1a5713033f358ef8"
