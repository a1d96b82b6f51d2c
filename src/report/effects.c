/* Taking decoder rows through the language model's head, a few at a time. */
#include "report/effects.h"

#include "io/common.h"
#include "report/decoder.h"
#include "saetape/ops.h"
#include "saetape/tape.h"

#include <inttypes.h>
#include <stdlib.h>

enum { TOKENS_EACH = 6, LATENTS_AT_ONCE = 256 };

static bool is_written_to_the_stream(saet_hook_point point) {
    return point != SAET_HOOK_Z && point != SAET_HOOK_NORMALIZED && point != SAET_HOOK_MLP_IN &&
           point != SAET_HOOK_MLP_POST;
}

/* Some latents of one dictionary. */
typedef struct {
    int64_t numbers[LATENTS_AT_ONCE], count;
    int dictionary;
} latent_batch;

/* Takes the latents that fired, from the table's `*next` on. */
static latent_batch next_batch(const peak_table *peaks, int64_t *next, int64_t dictionary_size) {
    latent_batch batch = {.count = 0};
    for (; *next < peaks->latents && batch.count < LATENTS_AT_ONCE; ++*next) {
        if (peaks->fired[*next] == 0) continue;
        int64_t number = *next * peaks->stride;
        if (batch.count > 0 && number / dictionary_size != batch.dictionary) break;
        batch.dictionary = (int)(number / dictionary_size);
        batch.numbers[batch.count++] = number % dictionary_size;
    }
    return batch;
}

static saet_tensor plus(saet_ctx *c, saet_tensor sum, saet_tensor more) {
    return saet_is_none(sum) ? more : saet_add(c, sum, more);
}

/* A latent's decoder rows are summed over a language model's layers, and go through that model's
   head. The logits of several models are summed too. */
static saet_tensor logits_of(saet_ctx *c, const saet_splice *at, const saet_sae *sae,
                             const latent_batch *batch) {
    saet_lm_facts first = saet_lm_describe(c, at->lm);
    saet_tensor ids = saet_temporary(
        c, saet_from_host(c, batch->numbers, SAET_SHAPE(batch->count), SAET_I64, first.device));
    /* An unembedding may be padded with rows that stand for no token. */
    int64_t tokens = min_i64(saet_tokenizer_size(c, at->tokenizer), first.vocabulary);
    saet_tensor logits = SAET_NONE, directions = SAET_NONE;
    for (int i = batch->dictionary, layers = saet_sae_layers(c, sae); i < layers; i++) {
        if (is_written_to_the_stream(at[i].target.point)) {
            saet_tensor rows =
                saet_gather(c, saet_decoder_for_layer(c, sae, batch->dictionary, i), ids);
            directions = plus(c, directions, saet_scale(c, rows, saet_raw_factor(c, sae, i)));
        }
        if (saet_is_none(directions) || (i + 1 < layers && at[i + 1].lm == at[i].lm)) continue;
        saet_tensor own = saet_lm_direct_logits(c, at[i].lm, directions);
        logits = plus(c, logits, saet_slice(c, own, 1, 0, tokens));
        directions = SAET_NONE;
    }
    return logits;
}

static void find_extremes(saet_ctx *c, saet_tensor logits, saet_order order, int64_t *ids) {
    saet_to_host(c, saet_topk(c, logits, TOKENS_EACH, order).ids, ids, SAET_I64,
                 saet_dim(c, logits, 0) * TOKENS_EACH);
}

token_effects saet_find_effects(saet_ctx *c, const saet_splice *at, const saet_sae *sae,
                                const peak_table *peaks) {
    int layers = saet_sae_layers(c, sae);
    token_effects found = {.count = 0};
    if (layers == 0 || !is_written_to_the_stream(at[layers - 1].target.point)) return found;
    found.promoted = saet_io_zeroed(c, peaks->latents * TOKENS_EACH, sizeof *found.promoted);
    found.suppressed = saet_io_zeroed(c, peaks->latents * TOKENS_EACH, sizeof *found.suppressed);
    for (int64_t next = 0; saet_ok(c);) {
        latent_batch batch = next_batch(peaks, &next, saet_sae_latents(c, sae));
        if (batch.count == 0) break;
        saet_scope scope = saet_scope_begin(c);
        saet_tensor logits = logits_of(c, at, sae, &batch);
        find_extremes(c, logits, SAET_LARGEST, found.promoted + found.count);
        find_extremes(c, logits, SAET_SMALLEST, found.suppressed + found.count);
        found.count += batch.count * TOKENS_EACH;
        saet_scope_end(c, scope);
    }
    if (!saet_ok(c)) saet_free_effects(&found);
    return found;
}

void saet_free_effects(token_effects *effects) {
    free(effects->promoted);
    free(effects->suppressed);
    *effects = (token_effects){.count = 0};
}

static void print_ids(FILE *out, const char *key, const int64_t *ids, int64_t count) {
    (void)fprintf(out, ",\"%s\":[", key);
    for (int64_t i = 0; i < count; i++)
        (void)fprintf(out, i > 0 ? ",%" PRId64 : "%" PRId64, ids[i]);
    (void)fputc(']', out);
}

static void print_effects(FILE *out, const void *object) {
    const token_effects *effects = object;
    (void)fprintf(out, "{\"each\":%d", TOKENS_EACH);
    print_ids(out, "promoted", effects->promoted, effects->count);
    print_ids(out, "suppressed", effects->suppressed, effects->count);
    (void)fputc('}', out);
}

char *saet_effects_as_json(saet_ctx *c, const token_effects *effects) {
    return effects->promoted ? saet_io_printed(c, print_effects, effects, "the report") : NULL;
}
