/* SPDX-License-Identifier: MIT */
/* Lines of a quantized b, in any layout, as floats. Part of lines.h. */

#if SUM_IS_F32

/* Some columns of a part of b, at some of its places along the depth. */
static inline struct npu_patch part_patch(const struct cube_part *part, const uint64_t first[2],
                                          const size_t count[2], int along)
{
    return (struct npu_patch){
        .offset = part->origin + first[0] * part->stride[0] + first[1] * part->stride[1],
        .line_stride = part->stride[!along],
        .stride = part->stride[along],
        .lines = count[!along],
        .length = count[along],
        .element_size = npu_hw_type_size(part->type),
    };
}

/* count integers from the position at on. spare has room for two more. */
static const int8_t *integers_of(const struct cube_weight *weight, const uint64_t at[2], int along,
                                 size_t count, int8_t *restrict spare)
{
    uint64_t first[2] = {at[0], at[1]};
    size_t counts[2] = {1, 1}, odd = 0;
    int8_t bytes[CUBE_LINE];

    if (weight->packed_axis >= 0) {
        odd = at[weight->packed_axis] % 2;
        first[weight->packed_axis] /= 2;
    }
    counts[along] = weight->packed_axis == along ? (odd + count + 1) / 2 : count;

    struct npu_patch patch = part_patch(&weight->values, first, counts, along);
    const int8_t *from =
        patch.stride == 1 ? (const int8_t *)npu_patch_pointer(weight->values.span, &patch) : NULL;

    if (!from)
        npu_patch_read(weight->values.span, &patch, weight->packed_axis < 0 ? spare : bytes);
    if (weight->packed_axis < 0)
        return from ? from : spare;
    from = from ? from : bytes;
    if (weight->packed_axis != along) {
        for (size_t i = 0; i < count; i++)
            spare[i] = (int8_t)((odd ? from[i] : (int8_t)(from[i] * 16)) >> 4);
        return spare;
    }
    for (size_t i = 0; i < patch.length; i++) {
        spare[2 * i] = (int8_t)((int8_t)(from[i] * 16) >> 4);
        spare[2 * i + 1] = (int8_t)(from[i] >> 4);
    }
    return spare + odd;
}

/* The scale or offset of each of those integers. to has room for seven more. */
static void load_terms(float *to, const struct cube_weight *weight, const struct cube_part *part,
                       const uint64_t at[2], int along, size_t count)
{
    uint64_t size = weight->group_size, skipped = at[NPU_CUBE_WEIGHT_DEPTH] % size;
    const uint64_t first[2] = {at[NPU_CUBE_WEIGHT_COLUMN], at[NPU_CUBE_WEIGHT_DEPTH] / size};
    bool grouped = along == NPU_CUBE_WEIGHT_DEPTH;
    size_t counts[2] = {1, 1};
    float terms[CUBE_LINE], staging[CUBE_LINE];

    counts[along] = grouped ? npu_divide_up(skipped + count, size) : count;

    struct npu_patch patch = part_patch(part, first, counts, along);

    npu_patch_read_as(part->span, &patch, part->type, grouped ? terms : to, NPU_HW_F32, staging);
    for (size_t group = 0, start = 0; grouped && start < count; group++) {
        size_t end = npu_min((group + 1) * size - skipped, count);

        for (; start < end; start += 8)
            *(eight *)&to[start] = eight_of(terms[group]);
        start = end;
    }
}

/* As load_lines(). Lines and lanes beyond the last repeat it. */
static void unpack_lines(float *to, struct layout layout, const struct view *view,
                         const struct cube_table *along, const struct cube_table *across,
                         unsigned int first, unsigned int count)
{
    const struct cube_weight *weight = view->weight;
    int axis = along == view->own ? NPU_CUBE_WEIGHT_COLUMN : NPU_CUBE_WEIGHT_DEPTH;
    size_t length = along->count;
    uint64_t at[2], loaded = UINT64_MAX;
    float scales[CUBE_LINE + 8], offsets[CUBE_LINE + 8];
    int8_t spare[CUBE_LINE + 2];

    at[axis] = along->first;
    for (unsigned int line = first; line < first + count; line++, to += layout.line) {
        at[!axis] = across->first + NPU_MIN(line, across->count - 1);

        const int8_t *integers = integers_of(weight, at, axis, length, spare);
        uint64_t terms = at[!axis] / (axis == NPU_CUBE_WEIGHT_COLUMN ? weight->group_size : 1);
        size_t i = 0;

        if (terms != loaded) {
            load_terms(scales, weight, &weight->scale, at, axis, length);
            if (weight->offset.span)
                load_terms(offsets, weight, &weight->offset, at, axis, length);
            loaded = terms;
        }
        for (; i + 8 <= length; i += 8) {
            eight value = eight_load(NPU_HW_I8, (const uint8_t *)&integers[i]);

            if (weight->offset.span)
                value += *(const eight *)&offsets[i];
            *(eight *)place(to, layout, i / 8) = value * *(const eight *)&scales[i];
        }
        for (; i < whole_panels(length); i++) {
            size_t real = NPU_MIN(i, length - 1);
            float value = (float)integers[real] + (weight->offset.span ? offsets[real] : 0);

            place(to, layout, i / 8)[i % 8] = value * scales[real];
        }
    }
}

#else

/* Never reached. */
#define unpack_lines(...) __builtin_unreachable()

#endif
