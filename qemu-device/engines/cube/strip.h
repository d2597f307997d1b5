/* SPDX-License-Identifier: MIT */
/*
 * The multiplying kernel: a strip, which is a few rows of a, meets each panel of b in turn. Part of
 * kernel.h.
 *
 * Every eight steps it asks for one cache line of the next strip and one of the next block of b. A
 * burst of such requests would stall it.
 */

#define PANEL_AHEAD 12 /* steps; a tall strip outruns the level 1 cache's own prefetcher */
#define STRIP_ROWS  (SUM_IS_F32 && NPU_SIMD_BYTES == 64 ? CUBE_TALL_STEP : CUBE_ROW_STEP)

/* Where a strip's elements lie. */
enum spacing {
    IN_PLACE,  /* side by side */
    COPIED,    /* the same, and the rows are ROW_PITCH apart */
    IN_PANELS, /* eight elements apart */
    ANYWHERE,  /* at the strip's steps; looking each one up costs up to a tenth of the speed */
};

/* Steps along the depth over which each row is evenly spaced. */
struct run {
    const sum *rows[STRIP_ROWS]; /* at the first step */
    unsigned int first, count;
    int64_t ahead; /* in bytes, from the start of a row of the operand to the first step */
};

/* The next block of b. Each panel's turn starts a share further down the list of its lines. */
struct lookahead {
    uintptr_t base;
    const int64_t *next, *end;
    size_t share;
};

struct strip {
    enum spacing spacing;
    enum product product;
    const int64_t *steps;
    size_t columns;
    const sum *panels;
    size_t panel_pitch;
    uintptr_t ahead[STRIP_ROWS]; /* the next strip's rows */
    size_t ahead_step;           /* the bytes in sixteen steps along them */
    struct lookahead next_b;

    /* These point at each row's first column. */
    sum *sums[STRIP_ROWS];
    sum *results[STRIP_ROWS];       /* if the first is set, they take alpha times the sums */
    const sum *addends[STRIP_ROWS]; /* and if this first one is, beta times these as well */
    sum alpha, beta;
    bool adding;
    bool plus_zero; /* no sum may be -0, which would show whether padding was multiplied */

    size_t column; /* the kernel's place, and its panel */
    const sum *panel;

    struct run *runs_end, runs[MOST_TAPS];
};

/* GCC would gather a loop's __builtin_prefetch() calls into one burst, which stalls it. */
INLINE void prefetch_before(wide *value, const sum *address)
{
    __asm__("prefetcht0 %1" : "+v"(*value) : "m"(*address));
}

INLINE void multiply_step(wide sums[][2], unsigned int height, const sum *const *rows, int64_t step,
                          const sum *panel, enum product product)
{
    wide left = *(const wide *)panel, right = *(const wide *)(panel + LANES);

    UNROLLED
    for (unsigned int i = 0; i < height; i++) {
        wide a = broadcast(rows[i][step]);

        if (height == CUBE_TALL_STEP && i % CUBE_ROW_STEP == 0)
            prefetch_before(&sums[i][0], panel + PANEL_AHEAD * PANEL + i / CUBE_ROW_STEP * LANES);
        if (product == SINGLES) {
            sums[i][0] = muladd(a, left, sums[i][0]);
            sums[i][1] = muladd(a, right, sums[i][1]);
        } else {
            sums[i][0] = muladd_pairs(a, left, sums[i][0], product);
            sums[i][1] = muladd_pairs(a, right, sums[i][1], product);
        }
    }
}

/* Returns the first of the lines that the kernel asks for. It asks now for any that are too many.
 */
INLINE const int64_t *take_share(struct lookahead *ahead, size_t slots)
{
    const int64_t *first = ahead->next;

    ahead->next += NPU_MIN(ahead->share, (size_t)(ahead->end - first));
    for (; first + slots < ahead->next; first++)
        __builtin_prefetch((const void *)(ahead->base + *first), 0, 2);
    return first;
}

INLINE void store_sums(const struct strip *strip, wide sums[][2], unsigned int height,
                       size_t column)
{
    UNROLLED
    for (unsigned int i = 0; i < 2 * height; i++) {
        size_t at = column + i % 2 * LANES;

        if (strip->adding)
            sums[i / 2][i % 2] += *(const wide *)&strip->sums[i / 2][at];
        else if (strip->plus_zero)
            sums[i / 2][i % 2] += (wide){0};
    }
    if (!strip->results[0]) {
        UNROLLED
        for (unsigned int i = 0; i < 2 * height; i++)
            *(wide *)&strip->sums[i / 2][column + i % 2 * LANES] = sums[i / 2][i % 2];
        return;
    }

    wide alpha = broadcast(strip->alpha), beta = broadcast(strip->beta);
    bool has_addend = strip->addends[0];

    UNROLLED
    for (unsigned int i = 0; i < 2 * height; i++) {
        size_t at = column + i % 2 * LANES;
        wide value = sums[i / 2][i % 2] * alpha;

        if (has_addend)
            value += beta * *(const wide *)&strip->addends[i / 2][at];
        *(wide *)&strip->results[i / 2][at] = value;
    }
}

/* GCC's own form of this would need another flag. */
INLINE void prefetch_to_write(const sum *address)
{
#ifdef __AVX2__
    __asm__ volatile("prefetchw %0" : : "m"(*address));
#else
    __builtin_prefetch(address, 1);
#endif
}

INLINE void prefetch_sums(const struct strip *strip, unsigned int height, size_t column)
{
    UNROLLED
    for (unsigned int i = 0; i < height; i++) {
        __builtin_prefetch(strip->sums[i] + column, 1);
        if (strip->results[0])
            prefetch_to_write(strip->results[i] + column + WIDTH - 1);
        if (strip->addends[0])
            __builtin_prefetch(strip->addends[i] + column + WIDTH - 1);
    }
}

/*
 * Hides a value's history from GCC, which would keep dozens of derived values on the stack. Storing
 * those fills the store queue behind the last results, and costs a tenth of the speed.
 */
#define FORGET(value) __asm__ volatile("" : "+r"(value))

/* How the kernel finds an element. */
enum reach {
    BY_ROW,   /* from each row's pointer, so many steps on */
    BY_FIRST, /* the same from the first row's, in a copy */
    BY_TABLE, /* from each row's pointer, at the strip's steps */
};

INLINE void multiply_run(wide sums[][2], struct strip *strip, const struct run *run,
                         const int64_t **b_lines, unsigned int height, size_t step,
                         enum reach reach, enum product product)
{
    const int64_t *steps = strip->steps;
    const sum *panel = strip->panel + (size_t)run->first * PANEL, *rows[STRIP_ROWS];
    /* Each panel's turn fetches two rows of the next strip. */
    const uintptr_t *ahead = &strip->ahead[strip->column / WIDTH * 2 % STRIP_ROWS];
    uintptr_t next = ahead[0] + run->ahead, other = ahead[1] + run->ahead;
    size_t k = 0;

    UNROLLED
    for (unsigned int i = 0; i < height; i++)
        rows[i] = reach == BY_FIRST ? run->rows[0] + i * ROW_PITCH : run->rows[i];
    for (size_t end = run->count / 8 * 8 * step; k < end; k += 8 * step, panel += 8 * PANEL) {
        FORGET(k);
        FORGET(panel);
        FORGET(strip);

        uintptr_t later = reach == BY_TABLE ? next : next + strip->ahead_step;

        __builtin_prefetch((const void *)(next + (reach == BY_TABLE ? steps[k] * sizeof(sum) : 0)),
                           0, 2);
        __builtin_prefetch((const void *)(strip->next_b.base + *(*b_lines)++), 0, 2);
        FORGET(*b_lines);
        next = other;
        other = later;
        UNROLLED
        for (size_t i = 0; i < 8; i++)
            multiply_step(sums, height, rows,
                          reach == BY_TABLE ? steps[k + i] : (int64_t)(k + i * step),
                          panel + i * PANEL, product);
    }
    FORGET(run);
#pragma GCC unroll 1
    for (size_t end = run->count * step; k < end; k += step, panel += PANEL) {
        FORGET(k);
        multiply_step(sums, height, rows, reach == BY_TABLE ? steps[k] : (int64_t)k, panel,
                      product);
    }
}

INLINE void multiply_strip_of(struct strip *strip, unsigned int height, size_t step,
                              enum reach reach, enum product product)
{
    for (strip->column = 0; strip->column < strip->columns; strip->column += WIDTH) {
        const int64_t *b_lines = take_share(&strip->next_b, CUBE_BLOCK_DEPTH / 8);
        wide sums[STRIP_ROWS][2];

        strip->panel =
            strip->panels + strip->column / PANEL * strip->panel_pitch + strip->column % PANEL;
        prefetch_sums(strip, height, strip->column);
        UNROLLED
        for (unsigned int i = 0; i < height; i++)
            sums[i][0] = sums[i][1] = (wide){0};
        for (const struct run *run = strip->runs; run < strip->runs_end; run++) {
            multiply_run(sums, strip, run, &b_lines, height, step, reach, product);
            FORGET(strip);
        }
        store_sums(strip, sums, height, strip->column);
        FORGET(strip);
    }
}

INLINE void multiply_strip_as(struct strip *strip, unsigned int height, enum product product)
{
    size_t step = strip->spacing == IN_PANELS ? 8 : 1;

    switch (height) {
    case 1:
        return multiply_strip_of(strip, 1, step, BY_ROW, product);
    case 2:
        return multiply_strip_of(strip, 2, step, BY_ROW, product);
    case 3:
        return multiply_strip_of(strip, 3, step, BY_ROW, product);
    case 4:
        return multiply_strip_of(strip, 4, step, BY_ROW, product);
    case 5:
        return multiply_strip_of(strip, 5, step, BY_ROW, product);
    default:
        break;
    }
    if (STRIP_ROWS == CUBE_TALL_STEP && height == CUBE_ROW_STEP)
        multiply_strip_of(strip, CUBE_ROW_STEP, step, BY_ROW, product);
    else if (!SUM_IS_F32)
        multiply_strip_of(strip, STRIP_ROWS, step, BY_ROW, product);
    else if (strip->spacing == IN_PANELS)
        multiply_strip_of(strip, STRIP_ROWS, 8, BY_ROW, product);
    else if (strip->spacing == ANYWHERE && product == SINGLES)
        multiply_strip_of(strip, STRIP_ROWS, 1, BY_TABLE, product);
    else if (strip->spacing == IN_PLACE && product == SINGLES)
        multiply_strip_of(strip, STRIP_ROWS, 1, BY_ROW, product);
    else
        multiply_strip_of(strip, STRIP_ROWS, 1, BY_FIRST, product);
}

static __attribute__((noinline)) void multiply_strip(struct strip *strip, unsigned int height)
{
    if (HAS_PAIRS && strip->product == PAIRS)
        multiply_strip_as(strip, height, PAIRS);
    else if (HAS_PAIRS && strip->product == SPLIT_PAIRS)
        multiply_strip_as(strip, height, SPLIT_PAIRS);
    else
        multiply_strip_as(strip, height, SINGLES);
}
