"""Executing a job of the C library.

The job has a thread of its own. The caller's thread serves it: it runs the user's iterable and
callback, draws the progress, and gets any Ctrl-C. Whatever is raised there stops the job, which
saves its work, and is raised again afterwards.
"""

import json
import os
import signal
import threading
import warnings
from collections.abc import Callable, Mapping
from ctypes import c_char_p, c_int, pointer
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from saetape import structs
from saetape.arrays import Shared
from saetape.display import ProgressBar, printable
from saetape.joining import Joiner
from saetape.library import Context, ContextOwner, c_text, python_text
from saetape.options import in_keywords, set_options
from saetape.rows import RowSource, choose, height_of

SECONDS_BETWEEN_LOOKS = 0.1
MetricsHandler = Callable[[str, dict[str, Any]], None]  # of a model's folder, and a line


class _Job:
    def __init__(
        self, name: str, rows: RowSource | None, bar: ProgressBar | None, on_metrics: MetricsHandler
    ) -> None:
        self._name, self._rows, self._bar, self._on_metrics = name, rows, bar, on_metrics
        self._tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._answers: SimpleQueue[list[Shared | None] | None] = SimpleQueue()
        self._stop, self._stop_within_step = c_int(), c_int()
        self._finished = False
        self._failure: BaseException | None = None
        self._result: Any = None
        self._doing, self._drawn = b"", monotonic()
        self._progress: structs.RunProgress | None = None
        self._batches = Joiner(iter(()))
        self._next_row = -1
        self._in_use: list[Shared | None] | None = None

    def _fail(self, failure: BaseException) -> None:
        self._stop.value = signal.SIGINT
        if self._failure is None:
            self._failure = failure
        elif isinstance(failure, KeyboardInterrupt):
            self._stop_within_step.value = signal.SIGINT

    # On the job's thread.

    def _next_rows(
        self, c: int, _: int, first_row: int, wanted: int, keys: Any, rows: Any, count: int
    ) -> bool:
        try:
            names = [keys[i] and python_text(keys[i]) for i in range(count)]
            self._tasks.put(partial(self._fetch, first_row, wanted, names))
            self._in_use = self._wait_for_answer()
            for i, shared in enumerate(self._in_use or []):
                if shared is not None:
                    rows[i] = shared.tensor(Context(c))
            return self._in_use is not None
        except BaseException as failure:  # nothing can be raised through C
            self._fail(failure)
            return False

    def _wait_for_answer(self) -> list[Shared | None] | None:
        while not self._stop.value:
            try:
                return self._answers.get(timeout=SECONDS_BETWEEN_LOOKS)
            except Empty:
                continue
        return None

    def _note_metrics(self, _: int, folder: bytes, line: bytes) -> None:
        """No tensor is read while the user's callback runs, as that might move its memory."""
        movable = [shared for shared in self._in_use or [] if shared and shared.can_move()]
        done = threading.Event()
        self._tasks.put(partial(self._pass_on_metrics, folder, line, done))
        while movable and not done.wait(SECONDS_BETWEEN_LOOKS) and not self._stop.value:
            continue
        if any(shared.has_moved() for shared in movable):
            self._fail(RuntimeError("a tensor's memory was moved while the run was reading it"))

    def _note_phase(self, _: int, phase: Any) -> None:
        self._doing = phase.contents.doing

    def _note_progress(self, _: int, now: Any) -> None:
        self._progress = structs.RunProgress.from_buffer_copy(now.contents)

    def _callbacks(self) -> structs.RunCallbacks:
        def later(task: Callable[..., None]) -> Callable[..., None]:
            return lambda _, *texts: self._tasks.put(partial(task, *texts))

        callbacks = structs.RunCallbacks(
            message=structs.OnLine(later(self._say)),
            warning=structs.OnLine(later(self._warn)),
            metrics=structs.OnMetrics(self._note_metrics),
            stop=pointer(self._stop),
            stop_within_step=pointer(self._stop_within_step),
        )
        if self._bar is not None:
            callbacks.phase = structs.OnPhase(self._note_phase)
            callbacks.progress = structs.OnProgress(self._note_progress)
        if (rows := self._rows) is not None:
            source = structs.MemorySource(
                next=structs.NextRows(self._next_rows),
                is_whole=rows.is_whole,
                sae_lens=json.dumps(rows.sae_lens).encode() if rows.sae_lens else None,
                vocabulary=rows.vocabulary.encode() if rows.vocabulary else None,
                usual_reuse=rows.usual_reuse,
            )
            if rows.keys is not None:
                source.keys = (c_char_p * (len(rows.keys) + 1))(*map(c_text, rows.keys))
            callbacks.rows = pointer(source)
        return callbacks

    def _work(self, options: Mapping[str, Any]) -> None:
        try:
            owner, callbacks = ContextOwner(), self._callbacks()
            with owner.borrow() as c:
                run = c.run_new(self._name.encode())
                set_options(c, run, self._name, options)
                result = c.run_execute(run, callbacks)
                self._result = result.json and json.loads(result.json)
            owner.close()
        except Exception as failure:
            if self._failure is None:
                self._failure = failure
                failure.args = (in_keywords(self._name, printable(str(failure))),)
        finally:
            self._finished = True
            self._tasks.put(lambda: None)  # wakes the caller

    # On the caller's thread.

    def _fetch(self, first_row: int, wanted: int, keys: list[str | None]) -> None:
        if self._stop.value or self._rows is None:
            return
        if first_row != self._next_row:
            chosen = partial(choose, self._rows.name, keys)
            self._batches = Joiner(self._rows.batches_from(first_row, chosen))
        batch = self._batches.take(wanted)
        if batch is None:
            self._answers.put(None)
            return
        self._next_row = first_row + height_of(batch)
        arrays = [batch.get(str(stream)) for stream in range(len(keys))]
        self._answers.put([None if x is None else Shared(x) for x in arrays])

    def _say(self, line: bytes) -> None:
        if self._bar is not None:
            self._bar.say(in_keywords(self._name, python_text(line)))

    def _warn(self, line: bytes) -> None:
        if self._bar is not None:
            self._bar.clear()
        warnings.warn(in_keywords(self._name, printable(python_text(line))), stacklevel=6)

    def _pass_on_metrics(self, folder: bytes, line: bytes, done: threading.Event) -> None:
        if self._failure is None or isinstance(self._failure, KeyboardInterrupt):
            self._on_metrics(os.fsdecode(folder), json.loads(line))
        done.set()

    def _serve_once(self) -> None:
        try:
            task = self._tasks.get(timeout=SECONDS_BETWEEN_LOOKS)
        except Empty:
            pass
        else:
            task()
        if self._bar is not None and monotonic() - self._drawn >= SECONDS_BETWEEN_LOOKS:
            self._bar.show(python_text(self._doing), self._progress)
            self._drawn = monotonic()

    def execute(self, options: Mapping[str, Any]) -> Any:
        worker = threading.Thread(target=self._work, args=[options], name="saetape")
        try:
            worker.start()
            while not (self._finished and self._tasks.empty()):
                try:
                    self._serve_once()
                except BaseException as failure:
                    self._fail(failure)
        finally:
            self._stop.value = signal.SIGINT
            worker.join()
        self._batches = Joiner(iter(()))  # lets a generator of ours clean up
        if self._bar is not None:
            self._bar.clear()
        if self._failure is not None:
            raise self._failure
        return self._result


def execute(
    job: str,
    options: Mapping[str, Any],
    rows: RowSource | None = None,
    progress: bool = False,
    on_metrics: MetricsHandler = lambda _folder, _line: None,
) -> Any:
    """Returns what the option `json` gives, or else None."""
    return _Job(job, rows, ProgressBar() if progress else None, on_metrics).execute(options)
