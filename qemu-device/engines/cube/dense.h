/* SPDX-License-Identifier: MIT */
/*
 * A product of small matrices that are in the cache already, for attention and the programmable
 * engine. Part of kernel.h. One panel of b at a time meets every strip of a, which stays where it
 * is. So does a b of just CUBE_COLUMN_STEP columns; any other is packed.
 */

#define SHORT_STRIP 4

static inline bool is_packed_already(const struct cube_dense *product)
{
    return product->columns == CUBE_COLUMN_STEP && product->b.pitch == CUBE_COLUMN_STEP;
}

/* sums has room for whole panels. */
INLINE void multiply_dense_strip(const struct cube_dense *product, const sum *a, const sum *panel,
                                 sum *sums, size_t pitch, unsigned int height)
{
    const size_t step = product->a_step, end = product->depth * step;
    const size_t panel_step = is_packed_already(product) ? CUBE_COLUMN_STEP : WIDTH;
    const sum *rows[STRIP_ROWS];
    wide held[STRIP_ROWS][2];

    UNROLLED
    for (unsigned int i = 0; i < height; i++) {
        const wide *from = (const wide *)(sums + i * pitch);

        rows[i] = a + i * product->a.pitch;
        held[i][0] = product->adding ? from[0] : (wide){0};
        held[i][1] = product->adding ? from[1] : (wide){0};
    }
#pragma GCC unroll 2
    for (size_t k = 0; k < end; k += step, panel += panel_step) {
        FORGET(k);
        multiply_step(held, height, rows, (int64_t)k, panel, SINGLES);
    }
    UNROLLED
    for (unsigned int i = 0; i < height; i++) {
        ((wide *)(sums + i * pitch))[0] = held[i][0];
        ((wide *)(sums + i * pitch))[1] = held[i][1];
    }
}

/* Multiplies as many of the rows that are left as the kernel takes at once. Returns how many. */
static __attribute__((noinline)) unsigned int multiply_dense_rows(const struct cube_dense *product,
                                                                  unsigned int row,
                                                                  const sum *panel, sum *sums,
                                                                  size_t pitch)
{
    const sum *a = (const sum *)product->a.data + row * product->a.pitch;
    unsigned int left = product->rows - row;

    if (left >= STRIP_ROWS && left != STRIP_ROWS + 2) {
        multiply_dense_strip(product, a, panel, sums, pitch, STRIP_ROWS);
        return STRIP_ROWS;
    }
    if (left >= SHORT_STRIP) {
        multiply_dense_strip(product, a, panel, sums, pitch, SHORT_STRIP);
        return SHORT_STRIP;
    }
    multiply_dense_strip(product, a, panel, sums, pitch, 1);
    return 1;
}

/* The same for a last panel that is not whole, by way of a copy of its sums. */
static unsigned int multiply_dense_edge(const struct cube_dense *product, unsigned int row,
                                        const sum *panel, sum *sums, size_t width)
{
    sum copy[STRIP_ROWS][WIDTH] = {0};
    unsigned int height = NPU_MIN(product->rows - row, STRIP_ROWS);

    for (unsigned int i = 0; product->adding && i < height; i++)
        memcpy(copy[i], sums + i * product->sums.pitch, width * sizeof(sum));
    height = multiply_dense_rows(product, row, panel, copy[0], WIDTH);
    for (unsigned int i = 0; i < height; i++)
        memcpy(sums + i * product->sums.pitch, copy[i], width * sizeof(sum));
    return height;
}

void NPU_SIMD_NAME(NPU_SIMD_JOIN(KERNEL_NAME, dense))(const struct cube_dense *product)
{
    _Alignas(64) sum packed[(CUBE_DENSE_DEPTH + PANEL_AHEAD + 1) * WIDTH];

    for (unsigned int column = 0; column < product->columns; column += WIDTH) {
        size_t width = NPU_MIN(product->columns - column, WIDTH);
        const sum *b = (const sum *)product->b.data + column;
        const sum *panel = is_packed_already(product) ? b : packed;

        for (size_t k = 0; panel == packed && k < product->depth; k++, b += product->b.pitch) {
            wide *to = (wide *)(packed + k * WIDTH);

            to[0] = width == WIDTH ? ((const wide *)b)[0] : (wide){0};
            to[1] = width == WIDTH ? ((const wide *)b)[1] : (wide){0};
            if (width < WIDTH)
                memcpy(to, b, width * sizeof(sum));
        }
        for (unsigned int row = 0; row < product->rows;) {
            sum *sums = (sum *)product->sums.data + row * product->sums.pitch + column;

            row += width == WIDTH
                       ? multiply_dense_rows(product, row, panel, sums, product->sums.pitch)
                       : multiply_dense_edge(product, row, panel, sums, width);
        }
    }
}
