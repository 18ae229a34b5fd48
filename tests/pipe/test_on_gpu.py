"""What only a real GPU can show. These use unittest alone, since scripts/gpu_check may have no pytest."""

import importlib
import os
import re
import tempfile
import unittest
from pathlib import Path

import numpy as np

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.cuda.device_memory import open_gpu
from dlio_imagepipe.cuda.driver import NoGpuError, gpu_count

BATCH = 8
SLOW_KERNEL_CYCLES = 40_000_000  # about 20 ms: long enough for a later copy to overtake the step, if it could


def needs(package):
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError:
        raise unittest.SkipTest(f"{package} is not installed") from None


class OnGpu(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        try:
            gpu_count()
        except NoGpuError as reason:
            raise unittest.SkipTest(f"no GPU: {reason}") from None
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # the frameworks share one GPU here
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.values = np.random.default_rng(0).integers(0, 256, (24 * BATCH, 1024, 1024), np.uint8)
        np.save(cls.folder / "frames.npy", cls.values)

    def pipe(self, **options):
        return self.enterContext(ImagePipe(self.folder / "frames.npy", BATCH, **options))

    def torch(self):
        torch = needs("torch")
        if not torch.cuda.is_available():
            self.skipTest("this PyTorch has no CUDA")
        return torch

    def tensorflow(self):
        tf = needs("tensorflow")
        if not tf.config.list_physical_devices("GPU"):
            self.skipTest("TensorFlow sees no GPU")
        return tf

    def assert_pixels(self, seen):
        self.assertEqual(len(seen), 24)
        for ids, pixels in seen:
            self.assertTrue(np.array_equal(pixels, self.values[ids]))

    def test_torch_kernels_that_run_late_see_their_own_batch(self):
        torch = self.torch()
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            seen, pipe = [], self.pipe(device="cuda")
            with torch.cuda.stream(stream):
                for batch in pipe.epoch(0):
                    images = torch.from_dlpack(batch.data)
                    torch.cuda._sleep(SLOW_KERNEL_CYCLES)
                    seen.append((batch.ids, images.clone()))
            torch.cuda.synchronize()
            self.assert_pixels([(ids, images.cpu().numpy()) for ids, images in seen])
            tally = pipe._assembly.copier.tally
            self.assertTrue(tally.page_locked == tally.copies > 0 and tally.seconds > 0)

    def test_torch_kernels_that_run_at_once_wait_for_the_copy(self):
        torch = self.torch()
        for loader in ("native", "python"):
            batches = self.pipe(device="cuda", loader=loader).epoch(0)
            seen = [(batch.ids, torch.from_dlpack(batch.data).clone()) for batch in batches]
            self.assert_pixels([(ids, images.cpu().numpy()) for ids, images in seen])

    def test_legacy_capsules_outlive_their_pipe(self):
        torch = self.torch()
        pipe = self.pipe(device="cuda")
        kept = [(batch.ids, torch.from_dlpack(batch.data.__dlpack__())) for batch in pipe.epoch(0)]
        pipe.close()
        self.assert_pixels([(ids, images.cpu().numpy()) for ids, images in kept])

    def test_batches_that_another_library_made_on_the_gpu_are_not_overwritten_early(self):
        torch, gpu, seen = self.torch(), open_gpu(), []
        from cuda.bindings import driver

        made = torch.empty((BATCH, 1024, 1024), dtype=torch.uint8, device="cuda")
        decoding = torch.cuda.Stream()

        def copy_to(address, stream):
            driver.cuMemcpyDtoDAsync(address, made.data_ptr(), made.nbytes, stream)
            driver.cuStreamSynchronize(stream)

        for ids in np.arange(len(self.values)).reshape(-1, BATCH):
            with torch.cuda.stream(decoding):
                made.copy_(torch.from_numpy(self.values[ids]))
            images = torch.from_dlpack(gpu.copy_within(tuple(made.shape), self.values.dtype, copy_to, 1))
            torch.cuda._sleep(SLOW_KERNEL_CYCLES)
            seen.append((ids, images.clone()))
            del images
        self.assert_pixels([(ids, images.cpu().numpy()) for ids, images in seen])

    def test_dali_decodes_on_the_gpu_and_leaves_the_batch_there(self):
        torch, image = self.torch(), needs("PIL.Image")
        needs("nvidia.dali")
        (self.folder / "pictures").mkdir()
        for number, pixels in enumerate(self.values[: 2 * BATCH]):
            image.fromarray(pixels[:64, :64]).save(self.folder / "pictures" / f"{number:02}.png")
        with ImagePipe(self.folder / "pictures", BATCH, loader="dali", device="cuda") as pipe:
            for batch in pipe.epoch(0):
                red = torch.from_dlpack(batch.data)[..., 0].cpu().numpy()
                self.assertTrue(np.array_equal(red, self.values[batch.ids, :64, :64]))
            self.assertEqual(pipe._assembly.copier.tally.copies, 0)

    def test_cupy_on_streams_that_are_then_destroyed(self):
        cupy, seen = needs("cupy"), []
        for batch in self.pipe(device="cuda").epoch(0):
            with cupy.cuda.Stream(non_blocking=True):
                seen.append((batch.ids, cupy.from_dlpack(batch.data).get()))
        self.assert_pixels(seen)

    def test_jax(self):
        jax = needs("jax")
        if jax.default_backend() != "gpu":
            self.skipTest("JAX sees no GPU")
        seen = [(batch.ids, jax.numpy.from_dlpack(batch.data) + 0) for batch in self.pipe(device="cuda").epoch(0)]
        self.assert_pixels([(ids, np.asarray(images)) for ids, images in seen])

    def test_tensorflow_prefetches_to_the_gpu_and_fits(self):
        self.tensorflow()
        keras, pipe = needs("keras"), self.pipe()
        batches = [data for data, _ in pipe.as_tf_dataset()]
        self.assertTrue(all("GPU" in data.backing_device for data in batches))
        self.assert_pixels([(batch.ids, data.numpy()) for batch, data in zip(pipe.epoch(0), batches, strict=True)])
        model = keras.Sequential([keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        self.assertEqual(model.fit(pipe.as_tf_dataset(), epochs=2, verbose=0).params["steps"], 24)

    def test_tensorflows_trace_shows_no_staging_copy(self):
        """TensorFlow stages through page-locked memory of its own, so the trace must also show no such allocation."""
        tf = self.tensorflow()
        from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

        size, dataset = self.values[:BATCH].nbytes, self.pipe().as_tf_dataset()
        with tf.profiler.experimental.Profile(str(self.folder / "trace")):
            for _ in dataset:
                pass
        trace = XSpace.FromString(next((self.folder / "trace").rglob("*.xplane.pb")).read_bytes())
        events = [text for text in described_events(trace) if re.search(rf"\b{size}\b", text)]
        copies = [text for text in events if "kind_dst:device" in text]
        self.assertEqual(len(copies), 24, f"the trace has not one copy a batch (is CUPTI installed?): {events[:5]}")
        self.assertEqual([text for text in copies if "kind_src:pinned" not in text], [])
        self.assertEqual([text for text in events if re.search(r"allocator_name=\S*host", text)], [])


def value_of(stat, names):
    return names[stat.ref_value] if stat.ref_value else stat.str_value or stat.int64_value or stat.uint64_value


def described_events(trace):
    """Each event's name and details, as text."""
    for plane in trace.planes:
        names = {number: stat.name for number, stat in plane.stat_metadata.items()}
        for event in (event for line in plane.lines for event in line.events):
            details = (f"{names[stat.metadata_id]}={value_of(stat, names)}" for stat in event.stats)
            yield " ".join([plane.event_metadata[event.metadata_id].name, *details])


if __name__ == "__main__":
    unittest.main(verbosity=2)
