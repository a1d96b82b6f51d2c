"""The search for a sparsity coefficient that gives a target L0, and the scores at that L0."""

import math
from dataclasses import dataclass, field

ARCHITECTURES = ("topk", "batchtopk", "jumprelu", "gated", "relu")
OURS, SAELENS = "saetape", "SAELens"

# For rows of norm about sqrt(width). Both sides add the penalty to a row's summed squared error.
FIRST_COEFFICIENT = {"jumprelu": 1.0, "gated": 2.0, "relu": 2.0}
ASSUMED_SLOPE = {"jumprelu": -0.8, "gated": -1.7, "relu": -1.7}  # of log L0 on log coefficient
LARGEST_STEP = math.log(4)
OVERSHOOT = math.log(1.1)  # aiming past the target makes a bracket likely
NEAR = math.log(1.02)
NARROW = math.log(2.5)


@dataclass(frozen=True)
class Setting:
    architecture: str
    side: str
    precision: str
    lr: float | None  # None leaves it to the trainer

    @property
    def needs_coefficient(self) -> bool:
        steered = self.architecture == "jumprelu" and self.side == OURS
        return self.architecture in FIRST_COEFFICIENT and not steered


@dataclass(frozen=True)
class Scores:
    lr: float
    l0: float
    fvu: float
    dead_fraction: float


@dataclass
class Search:
    """The runs of one setting, each with its coefficient."""

    setting: Setting
    target: int
    tries: int
    guide: "Search | None" = None  # an earlier search, whose answer is this one's first guess
    runs: list[tuple[float | None, Scores]] = field(default_factory=list)
    error: str | None = None

    @property
    def finished(self) -> bool:
        if self.error or len(self.runs) >= self.tries:
            return True
        return bool(self.runs) and self.is_settled()

    def add(self, coefficient: float | None, result: Scores | str) -> None:
        if isinstance(result, str):
            self.error = result
        else:
            self.runs.append((coefficient, result))

    def miss(self, scores: Scores) -> float:
        return math.log(max(scores.l0, 1e-3) / self.target)

    def bracket(self) -> tuple[Scores, Scores] | None:
        """The nearest runs under and over the target."""
        ordered = sorted((scores for _, scores in self.runs), key=self.miss)
        under = [scores for scores in ordered if 0 < scores.l0 < self.target]
        over = [scores for scores in ordered if scores.l0 >= self.target]
        return (under[-1], over[0]) if under and over else None

    def is_settled(self) -> bool:
        if not self.setting.needs_coefficient:
            return True
        if pair := self.bracket():
            return self.miss(pair[1]) - self.miss(pair[0]) < NARROW or self.is_near()
        return self.is_near()

    def is_near(self) -> bool:
        return any(abs(self.miss(scores)) < NEAR for _, scores in self.runs)

    def secant_step(self, overshoot: float) -> float:
        """The coefficient that the last two runs point to, on log scales."""
        points = [(math.log(value), self.miss(scores)) for value, scores in self.runs if value]
        (x, miss), *others = reversed(points)
        slope = ASSUMED_SLOPE[self.setting.architecture]
        if others and x != others[0][0]:
            slope = min((miss - others[0][1]) / (x - others[0][0]), -0.1)
        step = -(miss + math.copysign(overshoot, miss)) / slope
        return math.exp(x + max(-LARGEST_STEP, min(step, LARGEST_STEP)))

    def next_coefficient(self) -> float | None:
        if not self.setting.needs_coefficient:
            return None
        if self.runs:
            return self.secant_step(OVERSHOOT)
        if self.guide and self.guide.runs:
            return self.guide.secant_step(0)
        return FIRST_COEFFICIENT[self.setting.architecture]

    def at_target(self) -> Scores:
        """Log FVU interpolated against log L0, or the nearest run if there is no bracket."""
        pair = self.bracket()
        if pair is None:
            return min((scores for _, scores in self.runs), key=lambda s: abs(self.miss(s)))
        under, over = pair
        share = self.miss(under) / (self.miss(under) - self.miss(over))
        fvu = under.fvu * math.pow(over.fvu / under.fvu, share)
        dead = under.dead_fraction + share * (over.dead_fraction - under.dead_fraction)
        return Scores(under.lr, self.target, fvu, dead)
