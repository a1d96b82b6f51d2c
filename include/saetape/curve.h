/* The curve SAE, whose atoms are closed curves, so that a code has an angle as well as a size. */
#ifndef SAETAPE_CURVE_H
#define SAETAPE_CURVE_H

#include "saetape/sae.h"

SAET_BEGIN_DECLS

typedef struct {
    saet_codes amplitudes; /* in the fixed form; a row may pick one atom twice, at two angles */
    saet_tensor angles;    /* [rows, k] like their values, from 0 up to 2 pi */
} saet_curve_codes;

/* saet_sae_encode for a "curve" model, with the angles too. Any other model is an error. */
SAET_API saet_curve_codes saet_curve_encode(saet_ctx *c, const saet_sae *sae,
                                            const saet_tensor *rows);

SAET_END_DECLS
#endif
