/* SPDX-License-Identifier: MIT */
/*
 * Reads a where it lies, though it has windows. Part of kernel.h.
 *
 * A tap is a piece of the block's depth whose elements are neighbours and have the same window
 * coordinates: in a channels-last image, the channels of one pixel. For a given row, a tap is all
 * inside the windows or all padding. Rows that have the same padding are put into the same strips,
 * so that the kernel can leave it out.
 */

/* Sets of taps have a bit for each. */
struct taps {
    unsigned int count;
    uint16_t first[MOST_TAPS + 1]; /* each one's first step, and then the depth */
    uint64_t jumps;                /* those that do not follow the one before in memory */
    uint64_t *inside;              /* for each row */
    bool skipping;                 /* b is finite, so padding adds nothing */
};

/* Returns false if the block is in too many pieces. */
static bool find_taps(struct taps *taps, const struct view *a)
{
    const struct cube_table *depth = a->other;

    taps->count = 1;
    taps->first[0] = 0;
    taps->jumps = 1;
    for (unsigned int k = 1; k < depth->count && (a->operand.windows || !depth->dense); k++) {
        bool jumps = depth->offset[k] != depth->offset[k - 1] + 1, moves = false;

        for (unsigned int w = 0; w < a->operand.windows; w++)
            moves |= depth->coordinate[w][k] != depth->coordinate[w][k - 1];
        if (!jumps && !moves)
            continue;
        if (taps->count == MOST_TAPS)
            return false;
        taps->jumps |= (uint64_t)jumps << taps->count;
        taps->first[taps->count++] = k;
    }
    taps->first[taps->count] = depth->count;
    return (__builtin_popcountll(taps->jumps) - 1U) * CUBE_SHORTEST_RUN < depth->count;
}

static inline uint64_t all_taps(const struct taps *taps)
{
    return (UINT64_C(1) << taps->count) - 1;
}

/* Moves the rows that have just these taps inside to the front. Returns how many there are. */
static unsigned int gather_rows(const struct taps *taps, uint16_t *order, unsigned int count,
                                uint64_t inside)
{
    uint16_t others[MOST_ROWS];
    unsigned int found = 0;

    for (unsigned int i = 0; i < count; i++) {
        if (taps->inside[order[i]] == inside)
            order[found++] = order[i];
        else
            others[i - found] = order[i];
    }
    memcpy(order + found, others, (count - found) * sizeof(*order));
    return found;
}

/* Finds the taps that are inside for each row, and reorders the rows by them. */
static void sort_rows(struct taps *taps, const struct view *a, uint16_t *order)
{
    unsigned int rows = a->own->count;

    for (unsigned int row = 0; row < rows; row++) {
        bool whole = is_inside(a, a->other, a->own, row);

        taps->inside[row] = whole ? all_taps(taps) : 0;
        for (unsigned int tap = 0; !whole && tap < taps->count; tap++)
            taps->inside[row] |= (uint64_t)is_in_windows(a, row, taps->first[tap]) << tap;
    }
    for (unsigned int done = 0; done < rows;)
        done += gather_rows(taps, order + done, rows - done, taps->inside[order[done]]);
}

/* How many rows at the front of the list have the same taps inside. */
static unsigned int count_alike(const struct taps *taps, const uint16_t *rows, unsigned int most)
{
    unsigned int count = 1;

    while (count < most && taps->inside[rows[count]] == taps->inside[rows[0]])
        count++;
    return count;
}

/* A run ends at a jump, or where any of the rows enters or leaves the padding. */
static void find_runs(struct strip *strip, const struct taps *taps, const struct view *a,
                      const uint16_t *rows, unsigned int height)
{
    static const sum zeros[CUBE_BLOCK_DEPTH];
    const sum *data = (const sum *)a->span->data;
    uint64_t inside[STRIP_ROWS], starts = taps->jumps, wanted = taps->skipping ? 0 : UINT64_MAX;

    for (unsigned int i = 0; i < height; i++) {
        inside[i] = a->operand.windows ? taps->inside[rows[i]] : all_taps(taps);
        starts |= inside[i] ^ inside[i] << 1;
        wanted |= inside[i];
    }
    strip->runs_end = strip->runs;
    for (starts |= UINT64_C(1) << taps->count; starts & (starts - 1); starts &= starts - 1) {
        unsigned int tap = __builtin_ctzll(starts), end = __builtin_ctzll(starts & (starts - 1));
        struct run *run = strip->runs_end;
        int64_t offset = a->other->offset[taps->first[tap]];

        run->first = taps->first[tap];
        run->count = taps->first[end] - run->first;
        run->ahead = offset * (int64_t)sizeof(sum);
        for (unsigned int i = 0; i < height; i++)
            run->rows[i] =
                inside[i] >> tap & 1 ? data + (a->base + a->own->offset[rows[i]] + offset) : zeros;
        strip->runs_end += wanted >> tap & 1;
    }
}
