"""A GPT-2 with random weights, a tokenizer and a text, none of which needs a download."""

import random
import string
from pathlib import Path

import tokenizers
import transformers

LAYERS = 12
HEAD_WIDTH = 64
VOCABULARY = 50_257
END_OF_TEXT = "<|endoftext|>"


def random_text(words: int) -> str:
    """Made-up words with Zipf frequencies, so that tokenising costs about what prose does."""
    rng = random.Random(0)
    ranks = range(1, min(words, VOCABULARY) + 1)
    lexicon = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 7))) for _ in ranks]
    return " ".join(rng.choices(lexicon, [1 / rank for rank in ranks], k=words))


def save_random_gpt2(folder: Path, width: int, text: str) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator(
        [text], VOCABULARY, min_frequency=1, show_progress=False, special_tokens=[END_OF_TEXT]
    )
    backend.save(str(folder / "tokenizer.json"))
    transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), bos_token=END_OF_TEXT, eos_token=END_OF_TEXT
    ).save_pretrained(folder)
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_embd=width,
        n_layer=LAYERS,
        n_head=width // HEAD_WIDTH,
        bos_token_id=0,
        eos_token_id=0,
    )
    transformers.set_seed(0)
    transformers.GPT2Model(config).save_pretrained(folder)
