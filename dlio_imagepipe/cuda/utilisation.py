"""How busy NVML finds a GPU."""

import threading

_INTERVAL_SECONDS = 0.25  # NVML itself averages over 1/6 to 1 s


class Utilisation:
    """Samples in the background while `active`. `reason` says why there are no samples."""

    def __init__(self, bus_id: str) -> None:
        self.active = False
        self.total = self.samples = 0
        self.reason = "the epochs were over before NVML was sampled"
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._sample, args=(bus_id,), name="dlio-nvml", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _sample(self, bus_id: str) -> None:
        try:
            import pynvml
        except ImportError:
            self.reason = 'nvidia-ml-py is not installed (pip install ".[cuda]" in the checkout)'
            return
        try:
            pynvml.nvmlInit()
            device = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)  # NVML's numbers ignore CUDA_VISIBLE_DEVICES
            while not self._closed.wait(_INTERVAL_SECONDS):
                if self.active:
                    self.total += pynvml.nvmlDeviceGetUtilizationRates(device).gpu
                    self.samples += 1
            pynvml.nvmlShutdown()
        except pynvml.NVMLError as error:
            self.reason = f"NVML gives no utilisation: {error}"
