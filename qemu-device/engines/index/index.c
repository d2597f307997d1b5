/* SPDX-License-Identifier: MIT */
/* The index engine: passes each packet to the file that runs it, and holds what those share. */
#include "index/index.h"
#include "common/fp.h"

bool npu_index_check_shape(struct npu_job *job, const struct npu_index_shape *shape,
                           uint64_t *out_positions)
{
    uint64_t total = 1;

    NPU_REJECT_IF(job, !shape->ndim || shape->ndim > NPU_HW_MAX_DIMS, &shape->ndim);
    NPU_REJECT_IF(job, shape->reserved, &shape->reserved);
    for (unsigned int d = 0; d < shape->ndim; d++) {
        if (!shape->size[d] || __builtin_mul_overflow(total, shape->size[d], &total) ||
            total > NPU_EXTENT_LIMIT)
            return npu_job_reject(job, &shape->size[d]);
    }
    *out_positions = total;
    return true;
}

bool npu_index_declare(struct npu_job *job, const struct npu_index_operand *from,
                       const struct npu_index_shape *shape, const struct index_extra *extra,
                       enum index_access access, struct index_operand *out_operand)
{
    uint64_t sizes[NPU_HW_MAX_DIMS + NPU_INDEX_MAX_KEYS];
    int64_t strides[NPU_HW_MAX_DIMS + NPU_INDEX_MAX_KEYS];
    unsigned int ndim = 0;
    struct npu_array array;

    *out_operand = (struct index_operand){0};
    NPU_REJECT_IF(job, from->reserved, &from->reserved);
    NPU_REJECT_IF(job, from->type >= NPU_HW_TYPE_COUNT, &from->type);
    if (!from->address && (access & INDEX_OPTIONAL))
        return true;

    for (; ndim < shape->ndim; ndim++) {
        sizes[ndim] = shape->size[ndim];
        strides[ndim] = out_operand->stride[ndim] = from->stride[ndim];
    }
    for (unsigned int i = 0; extra && i < extra->count; i++, ndim++) {
        sizes[ndim] = extra->size[i];
        strides[ndim] = extra->stride[i];
    }
    if (!npu_job_add_array(job, &from->address, from->type, ndim, sizes, strides,
                           access & INDEX_WRITE, &array))
        return false;

    out_operand->span = &job->spans[array.span];
    out_operand->type = from->type;
    out_operand->size = array.element_size;
    out_operand->origin = (int64_t)(array.origin / array.element_size);
    return true;
}

void npu_index_simplify(struct npu_index_shape *shape, struct index_operand *operands,
                        unsigned int count)
{
    unsigned int kept = 0;

    for (unsigned int d = 0; d < shape->ndim; d++) {
        uint64_t size = shape->size[d];
        bool merges = kept > 0;

        if (size == 1)
            continue;
        for (unsigned int i = 0; i < count && merges; i++)
            merges = operands[i].stride[kept - 1] == (int64_t)size * operands[i].stride[d];
        if (merges)
            size *= shape->size[--kept];
        for (unsigned int i = 0; i < count; i++)
            operands[i].stride[kept] = operands[i].stride[d];
        shape->size[kept++] = size;
    }
    shape->ndim = kept ? kept : 1;
}

void npu_index_locate(const struct npu_index_shape *shape, unsigned int ndim, uint64_t position,
                      uint64_t out_coordinates[NPU_HW_MAX_DIMS])
{
    memset(out_coordinates, 0, NPU_HW_MAX_DIMS * sizeof(*out_coordinates));
    for (unsigned int d = ndim; d-- && position;) {
        out_coordinates[d] = position % shape->size[d];
        position /= shape->size[d];
    }
}

void npu_index_load(const struct index_operand *operand, int64_t offset, int64_t stride,
                    size_t count, uint64_t *out_bits)
{
    const uint8_t *data = operand->span->data;
    int64_t size = operand->size;

    if (!data) {
        for (size_t i = 0; i < count; i++, offset += stride)
            out_bits[i] = index_get(operand, offset);
        return;
    }
    for (size_t i = 0; i < count; i++, offset += stride)
        out_bits[i] = index_read(data + offset * size, size);
}

void npu_index_store(const struct index_operand *operand, int64_t offset, int64_t stride,
                     size_t count, const uint64_t *bits)
{
    uint8_t *data = operand->span->data;
    int64_t size = operand->size;

    if (!data) {
        for (size_t i = 0; i < count; i++, offset += stride)
            index_set(operand, offset, bits[i]);
        return;
    }
    for (size_t i = 0; i < count; i++, offset += stride)
        index_write(data + offset * size, size, bits[i]);
}

/* By the packet's type. */
static const struct npu_engine *const parts[UINT8_MAX + 1] = {
    [NPU_PACKET_GATHER] = &npu_index_indexed, [NPU_PACKET_SCATTER] = &npu_index_indexed,
    [NPU_PACKET_SCAN] = &npu_index_scan,      [NPU_PACKET_SORT] = &npu_index_sort,
    [NPU_PACKET_SEARCH] = &npu_index_search,  [NPU_PACKET_COMPACT] = &npu_index_compact,
    [NPU_PACKET_POOL] = &npu_index_pool,
};

static bool index_prepare(struct npu_job *job)
{
    const struct npu_engine *part = parts[job->packet->type];

    return part ? part->prepare(job) : npu_job_reject(job, &job->packet->type);
}

static void index_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    npu_fp_clear();
    parts[job->packet->type]->run(job, tile, scratch);
    npu_job_raise(job, npu_fp_flags());
}

static bool index_advance(struct npu_job *job)
{
    const struct npu_engine *part = parts[job->packet->type];

    return part->advance && part->advance(job);
}

const struct npu_engine npu_index_engine = {
    .prepare = index_prepare,
    .run = index_run,
    .advance = index_advance,
};
