/* SPDX-License-Identifier: MIT */
/* Householder reflections, stored as npu_qr() describes. v has a column for each row of tau. */
#ifndef NPU_LINALG_REFLECTIONS_H
#define NPU_LINALG_REFLECTIONS_H

#include "linalg/matrices.h"

/* Replaces a column x with the real head of H^H x, whose other elements are 0, and with v below. */
npu_status reflection_find(const struct linalg *op, struct matrices x, struct matrices tau);

/* Replaces c with Q c, or with Q^H c. */
npu_status reflections_apply(const struct linalg *op, struct matrices v, struct matrices tau,
                             struct matrices c, bool inverse);

/* npu_qr() in place, as far as there are rows in tau. */
npu_status reflections_factorise(const struct linalg *op, struct matrices a, struct matrices tau);

/* npu_qr_form() in place: q's first columns hold v. */
npu_status reflections_form(const struct linalg *op, struct matrices q, struct matrices tau);

#endif
