/* SPDX-License-Identifier: MIT */
/* Blocked formats, as strided copies of the whole blocks and of what is left at each edge. */
#include <npu/ops/copy.h>

#include "ops/copy.h"

#define BLOCK 16

/* Where each of the plain tensor's dimensions goes in blocked storage. */
struct blocking {
    int64_t block[NPU_MAX_DIMS]; /* 1 if the dimension is not split */
    int64_t between[NPU_MAX_DIMS];
    int64_t within[NPU_MAX_DIMS]; /* strides: from block to block, and inside one */
};

static int64_t blocks_of(int64_t size, int64_t block)
{
    return (size + block - 1) / block;
}

static int64_t nz_columns(npu_dtype dtype)
{
    return npu_dtype_size(dtype) == 1 ? 2 * BLOCK : BLOCK;
}

static npu_status describe(npu_format format, const npu_tensor *plain, const char *name,
                           npu_tensor *out_blocked)
{
    int64_t shape[NPU_MAX_DIMS];
    int ndim;

    NPU_TRY(npu_check_layout(plain, name, "plain"));
    ndim = plain->ndim;
    for (int d = 0; d < ndim; d++)
        shape[d] = plain->shape[d];

    switch (format) {
    case NPU_FORMAT_NCHW:
    case NPU_FORMAT_NHWC:
    case NPU_FORMAT_ND:
        break;
    case NPU_FORMAT_NC1HWC0:
        NPU_TRY(npu_check_ndim(plain, 4, 4, name, "plain"));
        shape[1] = blocks_of(plain->shape[1], BLOCK);
        shape[ndim++] = BLOCK;
        break;
    case NPU_FORMAT_FRACTAL_Z:
        NPU_TRY(npu_check_ndim(plain, 4, 4, name, "plain"));
        shape[0] = blocks_of(plain->shape[1], BLOCK) * plain->shape[2] * plain->shape[3];
        shape[1] = blocks_of(plain->shape[0], BLOCK);
        shape[2] = shape[3] = BLOCK;
        break;
    case NPU_FORMAT_FRACTAL_NZ:
        NPU_TRY(npu_check_ndim(plain, 2, NPU_MAX_DIMS - 2, name, "plain"));
        shape[ndim - 2] = blocks_of(plain->shape[ndim - 1], nz_columns(plain->dtype));
        shape[ndim - 1] = blocks_of(plain->shape[ndim - 2], BLOCK);
        shape[ndim++] = BLOCK;
        shape[ndim++] = nz_columns(plain->dtype);
        break;
    default:
        return npu_invalid("%s: format %d is unknown", name, (int)format);
    }
    *out_blocked = npu_tensor_dense(NULL, plain->dtype, ndim, shape);
    return npu_check_layout(out_blocked, name, "the blocked form of plain");
}

npu_status npu_format_describe(npu_format format, const npu_tensor *plain, npu_tensor *out_blocked)
{
    NPU_REQUIRE_POINTER(out_blocked);
    return describe(format, plain, __func__, out_blocked);
}

static void split(struct blocking *blocking, int dim, int64_t block, int64_t between,
                  int64_t within)
{
    blocking->block[dim] = block;
    blocking->between[dim] = between;
    blocking->within[dim] = within;
}

static struct blocking blocking_of(npu_format format, const npu_tensor *plain,
                                   const npu_tensor *blocked)
{
    const int64_t *strides = blocked->strides;
    struct blocking blocking = {0};
    int last = plain->ndim - 1;

    for (int d = 0; d <= last; d++)
        split(&blocking, d, 1, strides[d], 0);
    if (format == NPU_FORMAT_NC1HWC0) {
        split(&blocking, 1, BLOCK, strides[1], strides[4]);
    } else if (format == NPU_FORMAT_FRACTAL_Z) {
        split(&blocking, 0, BLOCK, strides[1], strides[2]);
        split(&blocking, 1, BLOCK, strides[0] * plain->shape[2] * plain->shape[3], strides[3]);
        split(&blocking, 2, 1, strides[0] * plain->shape[3], 0);
        split(&blocking, 3, 1, strides[0], 0);
    } else if (format == NPU_FORMAT_FRACTAL_NZ) {
        split(&blocking, last - 1, BLOCK, strides[last], strides[last + 1]);
        split(&blocking, last, nz_columns(plain->dtype), strides[last - 1], strides[last + 2]);
    }
    return blocking;
}

static void add_dim(npu_tensor *view, int64_t size, int64_t stride)
{
    view->shape[view->ndim] = size;
    view->strides[view->ndim++] = stride;
}

/*
 * Views of one part of both tensors. A bit of edges for each split dimension chooses its last,
 * partial block in place of the whole ones. Returns false if there is no such part.
 */
static bool view_part(const struct blocking *blocking, unsigned int edges, const npu_tensor *plain,
                      npu_tensor *plain_view, npu_tensor *blocked_view)
{
    plain_view->ndim = blocked_view->ndim = 0;
    for (int d = 0; d < plain->ndim; d++) {
        int64_t block = blocking->block[d], whole = plain->shape[d] / block;
        bool edge = block > 1 && edges & 1;

        add_dim(plain_view, whole, plain->strides[d] * block);
        add_dim(blocked_view, whole, blocking->between[d]);
        if (edge) {
            npu_narrow(plain_view, plain_view->ndim - 1, whole, 1);
            npu_narrow(blocked_view, blocked_view->ndim - 1, whole, 1);
        }
        if (block > 1) {
            add_dim(plain_view, edge ? plain->shape[d] % block : block, plain->strides[d]);
            add_dim(blocked_view, edge ? plain->shape[d] % block : block, blocking->within[d]);
            edges >>= 1;
        }
    }
    return !edges;
}

static npu_status convert(npu_stream *stream, npu_format format, const npu_tensor *plain,
                          const npu_tensor *blocked, bool pack, const char *name)
{
    struct blocking blocking;
    npu_tensor wanted;

    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY((pack ? npu_check_input : npu_check_output)(stream, plain, name, "plain"));
    NPU_TRY((pack ? npu_check_output : npu_check_input)(stream, blocked, name, "blocked"));
    NPU_TRY(describe(format, plain, name, &wanted));
    NPU_TRY(npu_check_shape(blocked, wanted.ndim, wanted.shape, name, "blocked"));
    NPU_TRY(npu_check_dtype(blocked, plain->dtype, name, "blocked"));
    if (!npu_count(plain))
        return NPU_OK;

    if (pack && npu_count(blocked) != npu_count(plain))
        NPU_TRY(npu_queue_fill(stream, blocked, npu_scalar_int(0), name));
    blocking = blocking_of(format, plain, blocked);
    for (unsigned int edges = 0;; edges++) {
        npu_tensor plain_view = *plain, blocked_view = *blocked;

        if (!view_part(&blocking, edges, plain, &plain_view, &blocked_view))
            return NPU_OK;
        NPU_TRY(npu_queue_copy(stream, pack ? &blocked_view : &plain_view,
                               pack ? &plain_view : &blocked_view, name));
    }
}

npu_status npu_format_pack(npu_stream *stream, npu_format format, const npu_tensor *blocked,
                           const npu_tensor *plain)
{
    return convert(stream, format, plain, blocked, true, __func__);
}

npu_status npu_format_unpack(npu_stream *stream, npu_format format, const npu_tensor *plain,
                             const npu_tensor *blocked)
{
    return convert(stream, format, plain, blocked, false, __func__);
}
