/* exp, sqrt and the rest, for either kind of real and in vectorised loops. */
#ifndef SAETAPE_OPS_REAL_MATH_H
#define SAETAPE_OPS_REAL_MATH_H

#include <math.h>

#ifndef __CUDACC__
/* glibc has vector forms of these, but announces them only under -ffast-math, which drops NaNs. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#if __GLIBC_PREREQ(2, 35)
#define HAS_VECTOR_FORM __attribute__((simd("notinbranch"), const))
HAS_VECTOR_FORM float expf(float);
HAS_VECTOR_FORM float logf(float);
HAS_VECTOR_FORM float sinf(float);
HAS_VECTOR_FORM float cosf(float);
HAS_VECTOR_FORM float tanhf(float);
HAS_VECTOR_FORM float erff(float);
#endif
#endif
#include <tgmath.h>
#endif

#endif
