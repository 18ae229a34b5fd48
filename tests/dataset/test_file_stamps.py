import numpy as np

from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.storage import status_of


def test_each_file_with_a_layout_has_its_stamp(tmp_path):
    for name, count in {"a": 2, "b": 0, "c": 3, "d": 4}.items():
        np.save(tmp_path / name, np.zeros((count, 3)))
    expected = [status_of(f"{tmp_path}/{name}.npy").stamp for name in "acd"]
    for index in (open_index(tmp_path), open_index(tmp_path)):
        assert (index.file_stamps.dtype, index.file_stamps.tolist()) == (np.uint32, expected)
        assert index.first_files(2).file_stamps.tolist() == expected[:2]
