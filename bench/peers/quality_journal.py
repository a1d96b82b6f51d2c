"""The file of finished runs, from which an interrupted comparison goes on."""

import json
from argparse import Namespace
from dataclasses import asdict, fields
from typing import Any

from peers.quality_search import Scores, Search

# With a search's own setting, these decide a run's result.
CONDITIONS = (
    "data",
    "heldout",
    "steps",
    "batch",
    "latents",
    "k",
    "seed",
    "same_schedule",
    "device",
)


class Journal:
    """One JSON object a line. Lines made under other conditions stay, and are passed over."""

    def __init__(self, options: Namespace) -> None:
        self._path = options.json
        conditions = {name: getattr(options, name) for name in CONDITIONS}
        self._conditions = json.loads(json.dumps(conditions, default=str))
        with self._path.open("a+") as file:
            file.seek(0)
            try:
                self._lines = [dict(json.loads(line)) for line in file]
            except (ValueError, TypeError) as error:
                raise ValueError(f"{self._path} is not a file of runs: {error}") from error

    def _key(self, search: Search) -> dict[str, Any]:
        return {"conditions": self._conditions, "setting": asdict(search.setting)}

    def recall(self, search: Search) -> None:
        """Give the search its earlier runs. Those that failed are tried again."""
        key = self._key(search)
        for line in self._lines:
            if "error" not in line and all(line.get(name) == key[name] for name in key):
                scores = Scores(*(line[field.name] for field in fields(Scores)))
                search.runs.append((line["coefficient"], scores))

    def add(
        self, search: Search, coefficient: float | None, result: Scores | str, seconds: float
    ) -> None:
        line = self._key(search) | {"coefficient": coefficient, "seconds": round(seconds, 1)}
        line |= {"error": result} if isinstance(result, str) else asdict(result)
        with self._path.open("a") as file:
            print(json.dumps(line), file=file)
