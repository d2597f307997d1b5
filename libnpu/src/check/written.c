// SPDX-License-Identifier: MIT
/* Which bytes of a block have been written. Only one that is written in parts needs a bitmap. */
#include <string.h>

#include "check/state.h"

/* The first byte from start on that is written, or is not; or else end. */
static uint64_t find(const struct allocation *block, uint64_t start, uint64_t end, bool written)
{
    if (!block->written)
        return written == !block->unwritten ? start : end;
    for (uint64_t at = start; at < end; at = (at | 63) + 1) {
        uint64_t bits = (written ? block->written[at / 64] : ~block->written[at / 64]) >> at % 64;

        if (bits)
            return npu_min(end, at + (uint64_t)__builtin_ctzll(bits));
    }
    return end;
}

static void set_all(struct allocation *block, bool written)
{
    free(block->written);
    block->written = NULL;
    block->unwritten = written ? 0 : block->size;
}

static void set(struct allocation *block, uint64_t start, uint64_t end, bool written)
{
    uint64_t changed = 0;

    if (!block->written) {
        size_t bytes = npu_align_up(block->size, 64) / 8;

        if (written == !block->unwritten)
            return;
        if (end - start == block->size) {
            set_all(block, written);
            return;
        }
        block->written = checker_require(calloc(1, bytes));
        if (!written)
            memset(block->written, 0xff, bytes);
    }
    for (uint64_t at = start; at < end; at = (at | 63) + 1) {
        uint64_t *word = &block->written[at / 64], length = npu_min(end - at, 64 - at % 64);
        uint64_t mask = UINT64_MAX >> (64 - length) << at % 64;
        uint64_t flips = (written ? ~*word : *word) & mask;

        changed += flips == mask ? length : (uint64_t)__builtin_popcountll(flips);
        *word ^= flips;
    }
    block->unwritten += written ? -changed : changed;
    if (!block->unwritten || block->unwritten == block->size)
        set_all(block, written);
}

/* The access's block, if its bytes are followed. */
static struct allocation *block_of(const struct access *access)
{
    struct allocation *block = access->allocation;

    return block && !block->is_opaque && !(access->flags & ACCESS_STRAYS) ? block : NULL;
}

static bool has_byte(const struct access *access, bool written)
{
    const struct allocation *block = block_of(access);
    struct box_cursor cursor;

    if (!block || !block->written)
        return written == (!block || !block->unwritten);
    cursor = (struct box_cursor){0};
    do {
        uint64_t start = access->box.low - block->start + cursor.offset;

        if (find(block, start, start + access->box.run, written) < start + access->box.run)
            return true;
    } while (box_advance(&access->box, &cursor));
    return false;
}

static void set_box(const struct access *access, bool written)
{
    struct allocation *block = block_of(access);
    struct box_cursor cursor;

    if (!block || block->unwritten == (written ? 0 : block->size))
        return;
    cursor = (struct box_cursor){0};
    do {
        uint64_t start = access->box.low - block->start + cursor.offset;

        set(block, start, start + access->box.run, written);
    } while (box_advance(&access->box, &cursor));
}

void checker_make_opaque(struct allocation *allocation)
{
    allocation->is_opaque = true;
    set_all(allocation, true);
}

void checker_mark_written(const struct access *access)
{
    /* What it has written of its own block is not worth a second report. */
    if (access->flags & ACCESS_STRAYS && access->allocation)
        checker_make_opaque(access->allocation);
    set_box(access, true);
}

void checker_check_written(const struct access *access)
{
    if (access->flags & ACCESS_PARTLY ? has_byte(access, true) : !has_byte(access, false))
        return;

    const struct allocation *block = access->allocation;
    struct finding finding = {.kind = FINDING_UNINITIALIZED};

    FINDING_SAY(finding.summary, "arithmetic reads memory%s that was never written",
                block->copied_from ? " copied from memory" : "");
    FINDING_SAY(finding.mend, "write all of it first, such as with %s", checker_language.fill);
    finding_add_access(&finding, access, false);
    finding_add_allocation(&finding, block);
    if (block->copied_from)
        finding_add(&finding,
                    (struct part){.role = PART_SOURCE, .origin.stack = block->copied_from});
    if (checker_report(&finding))
        set_box(access, true);
}

/* Copies the state of a row of elements. An element is written if all of its bytes are. */
static void copy_row(struct allocation *to, const struct allocation *from,
                     const struct transfer *transfer, const uint64_t at[2])
{
    size_t last = transfer->ndim - 1;
    uint64_t length = transfer->shape[last];
    uint64_t to_size = transfer->element_size[0], from_size = transfer->element_size[1];
    int64_t to_stride = transfer->strides[0][last], from_stride = transfer->strides[1][last];

    for (uint64_t i = 0, count; i < length; i += count) {
        uint64_t target = at[0] + i * to_stride * to_size;
        uint64_t source = at[1] + i * from_stride * from_size;
        bool written = find(from, source, source + from_size, false) == source + from_size;

        count = 1;
        if (to_stride == 1 && from_stride == 1) {
            uint64_t end = find(from, source, source + (length - i) * from_size, !written);

            count = end - source > from_size ? (end - source) / from_size : 1;
        }
        set(to, target, target + count * to_size, written);
    }
}

static void copy_elements(struct allocation *to, const struct allocation *from,
                          const struct transfer *transfer, size_t dim, const uint64_t at[2])
{
    if (dim + 1 == transfer->ndim) {
        copy_row(to, from, transfer, at);
        return;
    }
    for (uint64_t i = 0; i < transfer->shape[dim]; i++)
        copy_elements(
            to, from, transfer, dim + 1,
            (uint64_t[]){at[0] + i * transfer->strides[0][dim] * transfer->element_size[0],
                         at[1] + i * transfer->strides[1][dim] * transfer->element_size[1]});
}

void checker_copy_written(const struct access *to, const struct access *from,
                          const struct transfer *transfer)
{
    struct allocation *target = block_of(to);
    const struct allocation *source = from->allocation;

    if (!target || to->flags & ACCESS_PARTLY || !has_byte(from, false)) {
        checker_mark_written(to);
        return;
    }
    if (!has_byte(from, true))
        set_box(to, false);
    else if (transfer && transfer->ndim)
        copy_elements(target, source, transfer, 0,
                      (uint64_t[]){transfer->address[0] - target->start,
                                   transfer->address[1] - source->start});
    else
        set_box(to, true);
    if (source != target)
        target->copied_from = source->copied_from ? source->copied_from : source->origin.stack;
}
