"""NVIDIA DALI, as two pipelines: one reads, and one decodes and transforms.

Between them each image is checked, and its crop is worked out from its size and the plan's random draws.
"""

import ctypes
import threading
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import types

from ...core.errors import ConfigError
from ...cuda.device_memory import DeviceArray, open_gpu
from ..base import Batch, Concurrency
from ..common.decoding import JPEG_CHECK_NOTE, Decoder
from ..common.graph_loader import GraphError, GraphLoader, Pieces, in_layout
from ..common.prefetch import Prefetcher
from ..common.rebatching import as_arrays
from ..job import Job
from ..plan import bounded_blocks, path_of
from .graph import decoding_pipeline, failures, pass_through_pipeline, takes
from .inputs import Inputs, batch_inputs
from .readers import OwnReader, choose_reader

_STAGE_DEPTH = 2
_READER_BATCHES = 3  # DALI's reader holds this many batches of its own


class DaliLoader(GraphLoader):
    name = "dali"
    framework = "DALI"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._check_transforms(takes)
        self._reader = choose_reader(job)
        if isinstance(self._reader, OwnReader):
            self.own_reader, self.fails_ahead = self._reader.name, self._reader.lookahead + job.batch_size
        self._gpu = job.gpu if self.spec.encoded else None
        # All streams take turns at one pipeline, so that together they use the job's decode threads and no more.
        self._lock = threading.Lock()
        self._pipelines: dict[bool, Any] = {}  # by whether it is for batches with a 16-bit PNG
        self._pipeline(has_16_bit=False)

    @property
    def route(self) -> str:
        fed = f"external_source, fed by the Python {self.job.index.reader.name} reader ({self._reader})"
        decoders = "; its decoders on the CPU" if self._gpu is None else f"; its mixed decoders on GPU {self._gpu}"
        return f"DALI: {self.own_reader or fed}" + (f"{decoders}; {JPEG_CHECK_NOTE}" if self.spec.encoded else "")

    @property
    def concurrency(self) -> Concurrency:
        """DALI's own readers have one thread a stream, whatever is asked."""
        job, own = self.job, isinstance(self._reader, OwnReader)
        reading = _READER_BATCHES if own else self.stream_readers + 1
        lookahead = (self.depth + _STAGE_DEPTH + reading) * job.batch_size
        threads = job.decode_thread_count if self.decodes_or_transforms else None
        readers, setting = (job.accelerators, None) if own else (self.readers, self._read_setting)
        return Concurrency(readers, threads, self.depth, lookahead, setting)

    @property
    def undetected_damage(self) -> tuple[str, ...]:
        on_gpu = ("A PNG with damaged rows is left to DALI's GPU decoders, which are not known to refuse it.",)
        return super().undetected_damage + (() if self._gpu is None else on_gpu)

    def close(self) -> None:
        super().close()
        self._pipelines.clear()

    def _pieces(self, epoch: int, shard: int, start_step: int) -> tuple[list[Prefetcher[Any]], Pieces]:
        if isinstance(self._reader, OwnReader):
            stored = Prefetcher[Batch](self._reader.pieces(bounded_blocks(self.job, epoch, shard, start_step)), 1)
        else:
            stored = self._read_in_python(epoch, shard, start_step)
        if not self.decodes_or_transforms:
            return [stored], self._untransformed(stored)
        inputs = Prefetcher[Inputs](batch_inputs(self.job, self.spec, epoch, stored), _STAGE_DEPTH - 1)
        return [stored, inputs], (self._transformed(each) for each in inputs)

    def _pipeline(self, *, has_16_bit: bool) -> Any:
        if has_16_bit in self._pipelines:
            return self._pipelines[has_16_bit]
        try:
            with failures():
                if self.decodes_or_transforms:
                    pipeline = decoding_pipeline(self.job, self.spec, self._gpu, has_16_bit=has_16_bit)
                else:
                    pipeline = pass_through_pipeline()
            return self._pipelines.setdefault(has_16_bit, pipeline)
        except GraphError as error:
            place = "the CPU" if self._gpu is None else f"GPU {self._gpu}"
            on_host = "" if self._gpu is None else ", or keep batches on the host (feed=host, or no device)"
            raise ConfigError(
                f"DALI cannot build its pipeline on {place}: {str(error).rstrip('.')}. Use the loader native{on_host}."
            ) from None

    def _run(self, by_source: Mapping[str, Any], *, has_16_bit: bool = False) -> tuple[Any, NDArray[np.int64]]:
        """The data, as one array where the samples are alike, and the tags: the samples' labels and ids."""
        with self._lock:
            pipeline = self._pipeline(has_16_bit=has_16_bit)
            try:
                with failures():
                    for name, values in by_source.items():
                        pipeline.feed_input(name, values)
                    data, tags = pipeline.run()
            except GraphError:
                self._pipelines.pop(has_16_bit, None)  # an error ends a pipeline
                raise
            return self._copied_out(data), np.array(tags.as_array())

    def _copied_out(self, data: Any) -> DeviceArray | NDArray | list[NDArray]:
        """DALI reuses its output. A batch stays on the GPU, unless NumPy must cast it or its shapes differ."""
        shapes = set(data.shape())
        if self._gpu is not None:
            dtype = np.dtype(types.to_numpy_type(data.dtype))
            if len(shapes) == 1 and dtype == self.job.result_dtype(self.spec.dtype):

                def copy_to(address: int, stream: int) -> None:
                    data.copy_to_external(ctypes.c_void_p(address), ctypes.c_void_p(stream), non_blocking=False)

                shape = (len(data), *shapes.pop())
                return open_gpu(self._gpu).copy_within(shape, dtype, copy_to, self.job.accelerators)
            data = data.as_cpu()
        samples = [np.asarray(data[slot]) for slot in range(len(data))]
        return np.stack(samples) if len(shapes) == 1 else [sample.copy() for sample in samples]

    def _transformed(self, inputs: Inputs) -> Batch:
        data, tags = self._run(inputs.by_source, has_16_bit=inputs.has_16_bit)
        if len(self.spec.shape) == 2:
            data = data[..., 0] if isinstance(data, np.ndarray) else [sample[..., 0] for sample in data]
        return Batch(data, *tags.T.copy())

    def _untransformed(self, pieces: Iterable[Batch]) -> Pieces:
        decoder = Decoder(self.job)
        for piece in chain.from_iterable(map(as_arrays, pieces)):
            if self.job.decode:
                decoder.check_dtype(piece.data.dtype, path_of(self.job, piece.ids[0]))
            block = Batch(in_layout(self.job, piece.data), piece.labels, piece.ids)
            yield block if self.own_reader else self._passed_through(block)

    def _passed_through(self, block: Batch) -> Batch:
        """Sends a block through DALI as one sample of bytes, which works for any type and shape."""
        flat = np.ravel(block.data).view(np.uint8)
        data, tags = self._run({"data": [flat], "tags": [np.stack([block.labels, block.ids])]})
        return Batch(data[0].view(block.data.dtype).reshape(block.data.shape), *tags[0])
