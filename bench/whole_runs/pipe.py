"""tools/activations.py piped into train_sae, against their two times alone added up."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from peers.processes import child_environment, exit_failure
from whole_runs.comparison import Comparison
from whole_runs.programs import BenchmarkError, flags
from whole_runs.workbench import BUFFER, Workbench

TOOL = Path(__file__).resolve().parents[2] / "tools" / "activations.py"
HOOK = "blocks.8.hook_resid_post"
MOST_WORDS = 500_000  # in the text, which is read as often as need be
BATCHES_IN_A_FILE = 2  # the tool's default for a pipe, at the small shape


def _producer_command(bench: Workbench, rows: int) -> list[str]:
    try:
        from whole_runs.random_model import random_text, save_random_gpt2
    except ModuleNotFoundError as error:
        raise BenchmarkError(f"{error}: install tools/requirements.txt") from error

    folder, words = bench.new_folder(), min(rows, MOST_WORDS)
    text = random_text(words)
    (folder / "text.txt").write_text(text)
    save_random_gpt2(folder, bench.shape.width, text)
    texts = [str(folder / "text.txt")] * (rows // words + 1)  # a word is a token or more
    arguments = flags(model=folder, hook=HOOK, device=bench.device, tokens=rows, out="-")
    arguments += flags(shard_rows=BATCHES_IN_A_FILE * bench.shape.batch)
    return [sys.executable, str(TOOL), *arguments, "--text", *texts]


@contextmanager
def _producing(
    command: list[str], stdout: int, timeout: float
) -> Iterator[tuple[IO[bytes] | None, Callable[[], float]]]:
    """Give the tool's output, and a function that waits for its end and returns its seconds.

    Those run from its first message, which comes with its first file, to its last.
    """
    lines: list[tuple[float, str]] = []
    with subprocess.Popen(
        command, env=child_environment(), stdout=stdout, stderr=subprocess.PIPE
    ) as tool:

        def listen() -> None:
            for line in tool.stderr or ():
                lines.append((time.perf_counter(), line.decode(errors="replace")))

        def finish() -> float:
            if tool.stdout:
                tool.stdout.close()  # or it would wait for a reader that has gone
            try:
                status = tool.wait(timeout)
            except subprocess.TimeoutExpired as error:
                raise BenchmarkError(f"{TOOL.name} took over {timeout:g} s") from error
            listener.join()
            if status:
                raise BenchmarkError(exit_failure(status, "".join(text for _, text in lines)).error)
            times = [moment for moment, text in lines if text.startswith(f"{TOOL.name}: ")]
            return times[-1] - times[0]

        listener = threading.Thread(target=listen)
        listener.start()
        try:
            yield tool.stdout, finish
        finally:
            tool.kill()
            listener.join()


def pipe(bench: Workbench) -> Iterator[Comparison]:
    # The buffer drains at the trainer's own speed, which must fall in the tenth that is left out.
    steps, timeout = max(bench.steps // 8, 12 * BUFFER[bench.device]), bench.options.timeout
    rows = steps * bench.shape.batch
    command = _producer_command(bench, rows)
    with _producing(command, subprocess.DEVNULL, timeout) as (_, finish):
        producer = (rows - BATCHES_IN_A_FILE * bench.shape.batch) / finish()
    trainer = bench.short_run.steady_rate
    with _producing(command, subprocess.PIPE, timeout) as (output, finish):
        try:
            piped = bench.train("-", output, steps=steps, holdout=0).steady_rate
        finally:
            finish()  # if the tool failed, that is the cause to report
    yield Comparison("activations.py alone", producer, "train alone, steady", trainer)
    in_turn = 1 / (1 / producer + 1 / trainer)
    yield Comparison("the two piped, steady", piped, "their times alone, added up", in_turn)
