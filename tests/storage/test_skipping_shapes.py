"""At batch size 1 a substitute may have another shape than the sample that it replaces."""

import numpy as np
import pytest
from backend_helpers import epoch_of, loader_of
from storage_helpers import pixels, write

from dlio_imagepipe import transforms as T


@pytest.mark.slow
@pytest.mark.parametrize("transforms", [(), (T.Resize(20),)])
@pytest.mark.parametrize("access", ["random", "sequential"])
@pytest.mark.parametrize("kind", ["png", "npz", "deflated npz", "gzip hdf5", "tfrecord"])
@pytest.mark.parametrize("name", ["native", "python"])
def test_a_substitute_of_another_shape(name, kind, access, transforms, tmp_path):
    count = 1 if kind == "png" or "npz" in kind else 2
    files = [pixels(count, 96, number)[:, : 64 + 8 * number] for number in range(3)]
    paths = [write(tmp_path, kind, number, samples) for number, samples in enumerate(files)]
    content = bytearray(paths[1].read_bytes())
    content[-2000:-1960] = b"\xff" * 40  # inside the last sample
    paths[1].write_bytes(content)
    with loader_of(name, tmp_path, 1, access=access, transforms=transforms, on_error="skip") as loader:
        batches = epoch_of(loader)
        assert [id for id, _ in loader.take_tally().skipped] == [2 * count - 1]
    assert sorted(batch.ids[0] for batch in batches) == [id + (id == 2 * count - 1) for id in range(3 * count)]
    for batch in batches:
        stored = files[batch.ids[0] // count][batch.ids[0] % count]
        if transforms:
            assert batch.data.shape == (1, 20, 20 * 96 // len(stored), 3)
        else:
            np.testing.assert_array_equal(batch.data[0], stored)
