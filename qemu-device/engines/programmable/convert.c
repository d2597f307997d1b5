// SPDX-License-Identifier: MIT
/* Conversions between the types of registers and those of the kernels, and the casts. */
#include <math.h>
#include <xmmintrin.h>

#include "programmable/programmable.h"

/* The type whose values the elements of a register stand for. */
static unsigned int meaning_of(unsigned int type, bool is_unsigned)
{
    static const uint8_t without_sign[NPU_HW_TYPE_COUNT] = {[NPU_HW_I8] = NPU_HW_U8,
                                                            [NPU_HW_I16] = NPU_HW_U16,
                                                            [NPU_HW_I32] = NPU_HW_U32,
                                                            [NPU_HW_I64] = NPU_HW_U64};

    if (type == NPU_HW_BOOL)
        return NPU_HW_I32;
    return is_unsigned && without_sign[type] ? without_sign[type] : type;
}

const void *npu_pe_widen(void *buffer, unsigned int lane, const void *data, unsigned int type,
                         bool is_unsigned, size_t count)
{
    if (npu_bc_held_size(type) != npu_hw_type_size(lane)) {
        npu_convert(buffer, lane, data, meaning_of(type, is_unsigned), count);
        data = buffer;
    }
    if (type != NPU_HW_BOOL || is_unsigned)
        return data;
    npu_map_kernel(NPU_VOP_NEG, lane)(buffer, data, NULL, NULL, count);
    return buffer;
}

void npu_pe_narrow(void *out, unsigned int type, const void *data, unsigned int lane, size_t count)
{
    npu_convert(out, meaning_of(type, false), data, lane, count);
    for (size_t i = 0; type == NPU_HW_BOOL && i < count; i++)
        ((uint32_t *)out)[i] &= 1;
}

/*
 * The narrow floats are rounded by integer code, always to the nearest. One that went the wrong way
 * takes a step back: their bits count up with their magnitude.
 */
static void narrow_directed(const struct pe_map *map, uint8_t *out, const float *exact,
                            size_t count)
{
    const unsigned int largest_e4m3 = 0x7e, size = npu_hw_type_size(map->to);
    unsigned int mode = _MM_GET_ROUNDING_MODE();
    float nearest[PE_STRIP];

    _MM_SET_ROUNDING_MODE(_MM_ROUND_NEAREST);
    npu_convert(out, map->to, exact, NPU_HW_F32, count);
    npu_convert(nearest, NPU_HW_F32, out, map->to, count);
    _MM_SET_ROUNDING_MODE(mode);
    for (size_t i = 0; i < count; i++) {
        bool away = map->rounding == (exact[i] < 0 ? NPU_BC_DOWN : NPU_BC_UP);
        uint16_t bits = 0;

        memcpy(&bits, out + i * size, size);
        if (!away)
            bits -= fabsf(nearest[i]) > fabsf(exact[i]);
        else if (map->to != NPU_HW_F8E4M3 || (bits & 0x7f) != largest_e4m3)
            bits += fabsf(nearest[i]) < fabsf(exact[i]);
        memcpy(out + i * size, &bits, size);
    }
}

void npu_pe_cast(const struct pe_map *map, void *out, const void *data, size_t count)
{
    unsigned int from = meaning_of(map->from[0], map->is_unsigned);
    int32_t words[PE_STRIP];
    float exact[PE_STRIP];

    if (map->from[0] == NPU_HW_BOOL)
        data = npu_pe_widen(words, NPU_HW_I32, data, NPU_HW_BOOL, map->is_unsigned, count);
    if (map->to == NPU_HW_BOOL) {
        npu_pe_narrow(out, NPU_HW_BOOL, data, from, count);
    } else if (map->rounding && !npu_bc_is_in(map->to, NPU_BC_REALS)) {
        npu_convert(exact, NPU_HW_F32, data, from, count);
        narrow_directed(map, out, exact, count);
    } else {
        npu_convert(out, meaning_of(map->to, map->is_unsigned), data, from, count);
    }
}
