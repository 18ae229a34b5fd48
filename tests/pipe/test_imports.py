"""What the library's first batch loads, since every module adds to each start."""

import subprocess
import sys

import files
import pytest

FIRST_BATCH = """
import sys
from dlio_imagepipe import ImagePipe
next(ImagePipe(sys.argv[1], batch_size=2).epoch(0))
print(*sys.modules)
"""


@pytest.mark.slow
def test_photos_need_no_module_of_another_format_store_or_loader(tmp_path):
    for number in range(4):
        (tmp_path / f"{number}.jpg").write_bytes(files.encoded_image()[0])
    command = [sys.executable, "-c", FIRST_BATCH, tmp_path]
    loaded = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert "dlio_imagepipe._engine" in loaded
    assert not {"PIL", "botocore", "h5py", "hydra", "msgspec"}.intersection(loaded)
