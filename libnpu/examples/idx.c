// SPDX-License-Identifier: MIT
#include "idx.h"

#include <endian.h>
#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#define IDX_BYTES 0x08 /* the header's code for elements that are unsigned bytes */
#define MAX_BYTES (1 << 30)

static uint32_t read_word(gzFile file, const char *path)
{
    uint32_t word;

    if (gzread(file, &word, sizeof(word)) != sizeof(word))
        errx(EXIT_FAILURE, "%s: the header is cut short", path);
    return be32toh(word);
}

/* Returns the number of items. */
static uint32_t read_header(gzFile file, const char *path, size_t item_size)
{
    uint32_t magic = read_word(file, path), dimensions = magic & 0xff;
    uint64_t size = 1;

    if (magic >> 8 != IDX_BYTES || dimensions < 1 || dimensions > 3)
        errx(EXIT_FAILURE, "%s: not an IDX file of bytes", path);
    uint32_t count = read_word(file, path);

    while (--dimensions)
        size *= read_word(file, path);
    if (size != item_size)
        errx(EXIT_FAILURE, "%s: an item has %ju bytes, not %zu", path, (uintmax_t)size, item_size);
    if (count == 0 || count > MAX_BYTES / item_size)
        errx(EXIT_FAILURE, "%s: %u items, not from 1 to %zu", path, count, MAX_BYTES / item_size);
    return count;
}

uint8_t *idx_read(const char *folder, const char *name, size_t item_size, int64_t *out_count)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", folder, name);
    if (access(path, F_OK) != 0)
        snprintf(path, sizeof(path), "%s/%s.gz", folder, name);
    /* zlib reads a file that is not compressed as it is. */
    gzFile file = gzopen(path, "rb");

    if (!file)
        err(EXIT_FAILURE, "%s", path);
    gzbuffer(file, 1 << 20);
    uint32_t count = read_header(file, path, item_size);
    int size = count * item_size;
    uint8_t *items = malloc(size);

    if (!items)
        err(EXIT_FAILURE, "%s", path);
    /* Reaching the end makes zlib compare the checksum. */
    if (gzread(file, items, size) != size || gzgetc(file) != -1 || !gzeof(file) ||
        gzclose(file) != Z_OK)
        errx(EXIT_FAILURE, "%s: damaged, or not the %u items that its header gives", path, count);
    *out_count = count;
    return items;
}
