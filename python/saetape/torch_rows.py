"""A job's rows from a model that runs in PyTorch. They stay on its device."""

import json
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from typing import Any, TypeAlias

from saetape.corpus import Corpus, as_builtin_errors, count_of, own_tokenizer
from saetape.harvest import contexts
from saetape.harvest.ahead import run_ahead
from saetape.harvest.capture import rows_of_tokens
from saetape.harvest.options import DEFAULT_CONTEXT
from saetape.harvest.position import Position
from saetape.harvest.settings import (
    BATCHES_TOKENISED_AHEAD,
    GPT2_WIDTH,
    contexts_in_a_batch,
    longest_context,
    sae_lens_metadata,
)
from saetape.harvest.source import SAE_LENS_VERSION
from saetape.harvest.vocabulary import vocabulary_of
from saetape.rows import TOKENS, Batch, Chooser, RowSource, was_read_before
from saetape.tensor_rows import holds_inputs, tensor_batches
from saetape.torch_model import TorchModel

USUAL_REUSE = 4  # a row costs far more to make than to train on
# One pass over the corpus: each batch's number of rows, and a function that makes them.
Pass: TypeAlias = Generator[tuple[int, Callable[[], Batch]], None, None]


def _run_contexts(model: TorchModel, batch: contexts.Batch) -> Batch:
    tokens, kept = model.placed(batch.tokens).long(), model.placed(batch.kept)
    inputs = {"input_ids": tokens} if "input_ids" in model.keywords else tokens
    rows = model.rows(inputs, partial(rows_of_tokens, tokens, kept))
    return rows | {TOKENS: tokens.flatten()[kept, None]}


def _text_pass(corpus: Corpus, model: TorchModel, tokenizer: Any, context: int) -> Pass:
    special = contexts.SpecialTokens.of(tokenizer)
    size = contexts_in_a_batch(model.config, context, model.device.type, GPT2_WIDTH)
    packed = contexts.pack(corpus.tokenised(tokenizer), special, context, size, Position())
    with closing(run_ahead(packed, BATCHES_TOKENISED_AHEAD)) as batches:
        for batch in batches:
            yield len(batch.kept), partial(_run_contexts, model, batch)


def _tensor_pass(corpus: Corpus, model: TorchModel, special: list[int]) -> Pass:
    for batch in tensor_batches(corpus, model, special):  # only running it tells how many rows
        yield len(batch[model.inputs[0]]), batch.copy


def _rows_between(
    one_pass: Callable[[], Pass], repeats: bool, first: int, end: int | None
) -> Generator[Batch, None, None]:
    """Batches are cut at the same places wherever a run starts, so they have the same bits."""
    row = 0
    for passes in count():
        row_at_start = row
        with as_builtin_errors(), closing(one_pass()) as batches:
            for height, make in batches:
                if passes == 1 and row == row_at_start:
                    warnings.warn(
                        f"the corpus ran out after {row:,} rows, so it starts again, with the rows "
                        "that were held out",
                        stacklevel=1,
                    )
                part = slice(max(first - row, 0), None if end is None else end - row)
                row += height
                if part.start < height:
                    yield {name: rows[part] for name, rows in make().items()}
                if end is not None and row >= end:
                    return
        if row == 0:
            raise ValueError("the corpus gives no rows: it is empty, or has only special tokens")
        if not repeats or row == row_at_start:
            return


def _context(given: object, model: TorchModel, tokenizer: Any) -> int:
    lens_positions = getattr(getattr(model.module, "cfg", None), "n_ctx", None)
    longest = lens_positions or longest_context(model.config, tokenizer)
    context = int(min(DEFAULT_CONTEXT, longest)) if given is None else count_of("context", given)
    if not 3 <= context <= longest:
        raise ValueError(f"`context` must be from 3 to the model's {longest} positions: {context}")
    return context


def rows_from_torch(
    job: str, options: dict[str, Any], corpus: Corpus, model: TorchModel, cleanup: ExitStack
) -> RowSource:
    named = options.get("tokenizer") or getattr(model.module, "tokenizer", None) or model.name
    if holds_inputs(corpus, has_tokenizer=named is not None):
        has_text = (
            named is not None and isinstance(corpus.first, Mapping) and "input_ids" in corpus.first
        )
        tokenizer = own_tokenizer(named) if has_text else None
        special = contexts.SpecialTokens.of(tokenizer).excluded if has_text else []
        one_pass = partial(_tensor_pass, corpus, model, special)
        metadata = SAE_LENS_VERSION | ({"model_name": model.name} if model.name else {})
    elif named is None:
        raise ValueError("the model has no name by which to find its tokenizer: give `tokenizer`")
    else:
        tokenizer = own_tokenizer(named)
        context = _context(options.get("context"), model, tokenizer)
        one_pass = partial(_text_pass, corpus, model, tokenizer, context)
        metadata = sae_lens_metadata(
            contexts.SpecialTokens.of(tokenizer),
            model_name=model.name,
            context_size=context,
            dataset_path=corpus.name,
        )
        if hasattr(model.module, "hook_dict"):  # TransformerLens may have rewritten its weights
            del metadata["model_from_pretrained_kwargs"]

    trains = job == "train"
    end = None if trains or "tokens" not in options else count_of("tokens", options["tokens"])

    def batches_from(first_row: int, chosen: Chooser) -> Iterator[Batch]:
        first_row = 0 if was_read_before(corpus.iterator) else first_row
        batches = _rows_between(one_pass, trains and corpus.can_repeat, first_row, end)
        return map(chosen, cleanup.enter_context(closing(batches)))

    return RowSource(
        "the corpus",
        batches_from,
        sae_lens=metadata,  # the library adds each hook's name
        vocabulary=json.dumps(vocabulary_of(tokenizer)) if trains and tokenizer else None,
        usual_reuse=USUAL_REUSE,
    )
