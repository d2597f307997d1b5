/* SPDX-License-Identifier: MIT */
/* Following rows through their exchanges. */
#ifndef NPU_LINALG_PIVOTS_H
#define NPU_LINALG_PIVOTS_H

#include "linalg/step.h"

/*
 * Sets places[i] to where row i ends up, after each row j in turn has been exchanged with row
 * pivots[j] - 1. A pivot that names no row faults the device.
 */
npu_status pivots_follow(const struct linalg *op, struct matrices places, struct matrices pivots);

#endif
