/* SPDX-License-Identifier: MIT */
/* Reads IDX files, in which MNIST and its relatives come. */
#ifndef NPU_EXAMPLES_IDX_H
#define NPU_EXAMPLES_IDX_H

#include <stddef.h>
#include <stdint.h>

/*
 * Reads folder/name, or folder/name.gz, as items of item_size bytes each. The caller frees them.
 * If the file holds anything else, says so and ends the program.
 */
uint8_t *idx_read(const char *folder, const char *name, size_t item_size, int64_t *out_count);

#endif
