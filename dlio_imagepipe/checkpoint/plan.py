"""Which tensors each rank saves, and in which files. The sizes and names are DLIO's, which follow DeepSpeed's."""

from collections import Counter
from dataclasses import asdict
from typing import Any, NamedTuple

from ..config.keys import CHECKPOINT, MODEL
from ..config.schema import Checkpoint, Model
from ..core import units
from ..core.errors import ConfigError

_TYPE_BYTES = {"int8": 1, "uint8": 1, "fp16": 2, "bf16": 2, "fp32": 4, "fp64": 8}


class Tensor(NamedTuple):
    name: str
    elements: int
    datatype: str = "int8"

    @property
    def size(self) -> int:
        return self.elements * _TYPE_BYTES[self.datatype]


Files = dict[str, list[Tensor]]  # by name, in the order in which they are written


def bytes_of(files: Files) -> int:
    return sum(tensor.size for tensors in files.values() for tensor in tensors)


def plan_for(model: Model, settings: Checkpoint, ranks: int) -> "Plan":
    return LayerPlan(model, settings, ranks) if model.has_layers else Plan(model.model_size_bytes, ranks)


def layout_of(plan: "Plan", settings: Checkpoint) -> dict[str, Any]:
    """The settings that shape the files. A job that reads kept checkpoints must have the same."""
    chosen = {key: getattr(settings, key) for key in ("writer", "streams")}
    return plan.facts | {key: value for key, value in chosen.items() if value != getattr(Checkpoint, key)}


class Plan:
    """Equal shares, for a model of which only the size is known."""

    def __init__(self, size: int, ranks: int) -> None:
        self.size, self.ranks = size, ranks  # of the ranks that run
        self.full_size, self.full_ranks = size, ranks  # of the job that they stand for
        self.shrunk_by = 1
        self.facts: dict[str, Any] = {}  # what else a job must agree on to read these checkpoints

    def files(self, rank: int) -> Files:
        whole, rest = divmod(self.size, self.ranks)
        return {f"rank{rank}": [Tensor("state", whole + (rank < rest))]}

    def first_alike(self, rank: int) -> int:
        """The first rank whose files have the same sizes as this one's."""
        rest = self.size % self.ranks
        return 0 if rank < rest else rest


class LayerPlan(Plan):
    """Ranks count through the tensor index first, then the pipeline stage, then the data-parallel replica."""

    def __init__(self, model: Model, settings: Checkpoint, ranks: int) -> None:
        super().__init__(0, ranks)
        self._model, self._parallelism = model, model.parallelism
        tensor, stages = model.parallelism.tensor, model.parallelism.pipeline
        self._replica_ranks = tensor * stages
        self._replicas = model.parallelism.data or -(-ranks // self._replica_ranks)
        self.full_ranks = self._replica_ranks * self._replicas
        if ranks > self.full_ranks or (ranks < self.full_ranks and settings.mode != "subset"):
            raise ConfigError(self._wrong_ranks())

        # Ranks of one stage save equally much, except that those of the first replica may save more.
        firsts = range(0, self._replica_ranks, tensor)
        self.full_size = tensor * sum(
            bytes_of(self.files(rank)) + (self._replicas - 1) * bytes_of(self.files(rank + self._replica_ranks))
            for rank in firsts
        )
        alike = Counter(map(self.first_alike, range(ranks)))

        def size() -> int:
            return sum(count * bytes_of(self.files(rank)) for rank, count in alike.items())

        if settings.shrink_to_bytes:
            self.shrunk_by = max(-(-size() // settings.shrink_to_bytes), 1)
        self.size = size()
        if not self.size:
            raise ConfigError(f"This model's checkpoint is empty. Check {MODEL}layer_parameters and its parallelism.")
        self.facts = {key: value for key, value in asdict(model).items() if key not in ("name", "model_size_bytes")}

    def files(self, rank: int) -> Files:
        model, zero_stage = self._model, self._parallelism.zero_stage
        replica, position = divmod(rank, self._replica_ranks)
        if replica and zero_stage == 0:
            return {}
        files: Files = {}
        if model.type != "transformer":
            files[f"model_states-{rank}"] = [Tensor("state", model.model_size_bytes)]
        own = f"zero_pp_rank_{replica}_mp_rank_{position}"
        if zero_stage == 3 or replica == 0:
            for layer in self._layers(self._stage(rank)):
                if zero_stage in (0, 3):
                    name = own
                else:
                    name = f"layer_{layer}-model_{position}" if self._parallelism.pipeline > 1 else f"model_{position}"
                files.setdefault(f"{name}_model_states", []).extend(self._weights(layer))
        files[f"{own}_optim_states"] = self._optimizer()
        return {name: kept for name, tensors in files.items() if (kept := self._shrunk(tensors))}

    def first_alike(self, rank: int) -> int:
        return self._stage(rank) * self._parallelism.tensor + self._replica_ranks * (rank >= self._replica_ranks)

    def _shrunk(self, tensors: list[Tensor]) -> list[Tensor]:
        return [each._replace(elements=max(each.elements // self.shrunk_by, 1)) for each in tensors if each.elements]

    def _stage(self, rank: int) -> int:
        return rank // self._parallelism.tensor % self._parallelism.pipeline

    def _layers(self, stage: int) -> range:
        """Layer 0 is the embedding and 1 to L are the blocks. The output head and the last norm follow."""
        blocks, stages = self._model.num_layers or 0, self._parallelism.pipeline
        each, rest = divmod(blocks, stages)
        start, stop = (1 + number * each + min(number, rest) for number in (stage, stage + 1))
        if self._model.layer_parameters or not blocks:
            return range(start, stop)
        return range(start if stage else 0, stop if stage < stages - 1 else blocks + 3)

    def _parameters(self, layer: int) -> dict[str, int]:
        """A whole layer's tensors, with the elements of each."""
        shape, blocks = self._model.transformer, self._model.num_layers or 0
        hidden, ffn = shape.hidden_size, shape.ffn_hidden_size
        if layer in (0, blocks + 1):
            return {"embedding": shape.vocab_size * hidden}
        if layer == blocks + 2:
            return {"final_norm": hidden}
        key_size = hidden // shape.num_attention_heads * shape.num_kv_heads
        return {
            "input_norm": hidden,
            "query_key_value": hidden * (hidden + 2 * key_size),
            "attention_output": hidden * hidden,
            "attention_norm": hidden,
            "gate_and_up": 2 * hidden * ffn,
            "down": hidden * ffn,
        }

    def _weights(self, layer: int) -> list[Tensor]:
        model, tensor = self._model, self._parallelism.tensor
        if listed := model.layer_parameters:
            return [Tensor(f"layer{layer}.{number}", size // tensor) for number, size in enumerate(listed)]
        replicas = self._replicas if self._parallelism.zero_stage == 3 else 1
        return [
            Tensor(f"layer{layer}.{name}", count // (1 if "norm" in name else tensor) // replicas, model.model_datatype)
            for name, count in self._parameters(layer).items()
        ]

    def _optimizer(self) -> list[Tensor]:
        model = self._model
        if groups := model.optimization_groups:
            pairs = [Tensor(f"group{number}.{half}", size) for number, size in enumerate(groups) for half in "ab"]
            return [*pairs, Tensor("combined", sum(groups))]
        if not (blocks := model.num_layers):
            return []
        block, embedding, norm = (sum(self._parameters(layer).values()) for layer in (1, 0, blocks + 2))
        sharers = self.full_ranks if self._parallelism.zero_stage else self._replica_ranks
        share = (blocks * block + 2 * embedding + norm) // sharers
        return [
            Tensor(f"{state}.{group}", elements, model.optimizer_datatype)
            for state in (("weights", "exp_avg", "exp_avg_sq") if share else ())
            for group, elements in enumerate((share, 5 * model.transformer.hidden_size))
        ]

    def _wrong_ranks(self) -> str:
        tensor, stages, data = self._parallelism.tensor, self._parallelism.pipeline, self._parallelism.data
        needed = (
            f"a multiple of {self._replica_ranks:,} ranks" if data is None else units.count(self.full_ranks, "rank")
        )
        fix = (
            f"{CHECKPOINT}mode=subset lets them stand for the first ranks of that job."
            if self.ranks < self.full_ranks
            else f"With {MODEL}parallelism.data=null, the number of replicas follows the ranks."
        )
        shape = f"tensor {tensor} x pipeline {stages}" + (f" x data {data}" if data else "")
        return f"This model needs {needed} ({shape}), but the job has {self.ranks:,}. {fix}"
