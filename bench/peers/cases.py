"""What is measured and what a measurement holds. Imports no PyTorch, so the driver stays light."""

from dataclasses import dataclass, field

LEARNING_RATE = 4e-4
AUX_WEIGHT = 1 / 32
WARMUP_STEPS = {"cuda": 100, "cpu": 3}
TIMED_STEPS = {"cuda": 50, "cpu": 5}
# sparsify always runs under bf16 autocast on a GPU, so f32 has no peer there.
PRECISIONS = {"cuda": ("bf16",), "cpu": ("f32", "bf16")}
OURS = "saetape"
PEER_MODULES = {
    "sparsify": "peers.sparsify_step",
    "saelens": "peers.saelens_step",
    "compiled": "peers.compiled_step",
}


@dataclass(frozen=True)
class Shape:
    width: int
    latents: int
    k: int
    batch: int


SHAPES = {
    "small": Shape(768, 24_576, 32, 4_096),
    "large": Shape(2_304, 65_536, 64, 4_096),
    "wide": Shape(768, 131_072, 32, 16_384),
    "cpu": Shape(768, 12_288, 32, 2_048),
}


@dataclass(frozen=True)
class Case:
    shape_name: str
    dead_share: float
    device: str
    precision: str
    threads: int
    data: str

    @property
    def shape(self) -> Shape:
        return SHAPES[self.shape_name]

    @property
    def dead_latents(self) -> int:
        return round(self.dead_share * self.shape.latents)


@dataclass(frozen=True)
class Measurement:
    ms_per_step: float
    peak_bytes: int
    fvu: float | None
    stages: dict[str, float] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    error: str


@dataclass(frozen=True)
class Result:
    trainer: str
    case: Case
    outcome: Measurement | Failure
