/* SPDX-License-Identifier: MIT */
/*
 * Makes a real tridiagonal or bidiagonal matrix diagonal, by the implicitly shifted QR algorithm.
 * How long that takes depends on the numbers, so it is a kernel for the programmable engine, with
 * an instance for each matrix.
 */
#ifndef NPU_LINALG_ROTATIONS_H
#define NPU_LINALG_ROTATIONS_H

#include "linalg/matrices.h"

enum band_kind {
    BAND_TRIDIAGONAL, /* symmetric: Z diag Z^T */
    BAND_UPPER,       /* bidiagonal: U diag V^T */
    BAND_LOWER,
};

/* The views are into scratch memory, which band_free() gives back. */
struct band {
    struct matrices diagonal, beside; /* f64 vectors, of a matrix whose norm is near 1 */
    struct matrices vectors[2];       /* Z, or U and V; square and real, if they are wanted */
    struct matrices failed;           /* a number: 1 if the iteration has not converged, or 0 */

    enum band_kind kind;
    int64_t width; /* of the kernel's tiles */
    struct matrices numbers, columns;
};

void band_free(const struct band *band);

#define BAND(variable) __attribute__((cleanup(band_free))) struct band variable = {0}

/* order is from 1 to NPU_SPECTRAL_MAX_VALUES. The caller then sets diagonal and beside. */
npu_status band_create(const struct linalg *op, enum band_kind kind, int64_t order,
                       bool with_vectors, struct band *out_band);

/* The diagonal is left in any order, and a bidiagonal matrix's with any signs. */
npu_status band_diagonalise(const struct linalg *op, const struct band *band);

#endif
