"""A label file wins over the labels inside files, whenever those would be parsed."""

import h5py
import numpy as np
import pytest
from files import encoded_image, write_records

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core.errors import ConfigError


def write_labelled(path):
    if path.suffix == ".npz":
        np.savez(path, x=np.zeros((3, 4)), y=7)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["x"], file["y"] = np.zeros((3, 4)), 7
    else:
        write_records(path, [{"image": encoded_image()[0], "label": 7}])


@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize(("suffix", "axis"), [("npz", None), ("h5", None), ("tfrecord", None), ("tfrecord", "auto")])
def test_a_label_file_wins(suffix, axis, loader, tmp_path):
    (tmp_path / "data").mkdir()
    for name in "ab":
        write_labelled(tmp_path / "data" / f"{name}.{suffix}")
    (tmp_path / "labels.csv").write_text("a,20\nb,21\n")

    def labels(**settings):
        pipe = ImagePipe(tmp_path / "data", 2, loader=loader, shuffle=False, sample_axis=axis, **settings)
        return [batch.labels.tolist() for batch in pipe.epoch(0)]

    assert labels() == [[7, 7]]
    assert labels(label_file=tmp_path / "labels.csv") == [[20, 21]]
    with pytest.raises(ConfigError, match="both give labels"):
        labels(label_file=tmp_path / "labels.csv", label_key="y")
