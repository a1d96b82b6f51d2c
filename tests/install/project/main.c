/* Checks a gradient through a product, so that OpenBLAS and OpenMP must be linked and working. It
   is both C11 and C++17. */
#include <saetape/saetape.h>

#include <stdio.h>

int main(void) {
    saet_ctx *c = saet_ctx_new(NULL);
#ifdef WITH_MPI
    saet_mpi_join(c);
#endif
    saet_tensor x = saet_full(c, 2, SAET_SHAPE(4, 8), SAET_F32, SAET_CPU);
    saet_tensor weight = saet_param(c, saet_full(c, 1, SAET_SHAPE(1, 8), SAET_F32, SAET_CPU));
    saet_tensor target = saet_zeros(c, SAET_SHAPE(4, 1), SAET_F32, SAET_CPU);
    saet_backward(c, saet_mse(c, saet_linear(c, x, weight, SAET_NONE), target));
    float gradient[8] = {0};
    saet_to_host(c, saet_grad(c, weight), gradient, SAET_F32, 8);

    /* Each output is 16, so the loss grows by 2 * 16 * 2 with each weight. */
    bool right = saet_ok(c) && gradient[7] == 64;
    if (!right) fprintf(stderr, "the gradient is %g, not 64. %s\n", gradient[7], saet_error(c));
    saet_ctx_free(c);
    return !right;
}
