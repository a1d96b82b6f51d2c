/* What the manual's fragments of C may use without declaring it. */
#include <saetape/saetape.h>

#include <stdio.h>

extern saet_ctx *c;
extern saet_optim *adam;
extern saet_tensor rows, x, w_enc, b_enc, w_dec, b_dec;
extern int64_t steps, k;
extern const saet_stream_options *stream;
extern const saet_loader_options *loader_options;
