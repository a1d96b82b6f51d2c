"""A measured figure beside the one that it is held to, and the table of them."""

from collections.abc import Sequence
from dataclasses import dataclass

RATE = "rows/s"


@dataclass(frozen=True)
class Comparison:
    what: str
    value: float
    against: str
    reference: float
    unit: str = RATE

    def cells(self) -> list[str]:
        digits = {RATE: 0, "MiB": 0, "FVU": 4}.get(self.unit, 2)
        value, reference = (f"{figure:,.{digits}f}" for figure in (self.value, self.reference))
        ratio = f"{self.value / self.reference:.2f}" if self.reference else "-"
        return [self.what, self.unit, value, self.against, reference, ratio]


def table(comparisons: Sequence[Comparison]) -> str:
    rows = [["what", "unit", "measured", "compared with", "measured", "ratio"]]
    rows += [comparison.cells() for comparison in comparisons]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    columns = zip("<<><>>", widths, strict=True)
    line = "  ".join(f"{{:{side}{width}}}" for side, width in columns)
    return "\n".join(line.format(*row) for row in rows)
