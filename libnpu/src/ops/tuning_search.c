/* SPDX-License-Identifier: MIT */
/* Finds a problem's fastest tiling by running it. */
#include "ops/copy.h"
#include "ops/tuning.h"

#define ROUNDS 3

static const uint32_t sizes[] = {32, 64, 128, 256, 512};

#define SIZES      NPU_COUNT_OF(sizes)
#define CANDIDATES (1 + SIZES * SIZES)

static npu_tiling candidate(size_t number)
{
    return number ? (npu_tiling){sizes[(number - 1) / SIZES], sizes[(number - 1) % SIZES]}
                  : (npu_tiling){0};
}

static npu_status run(npu_stream *stream, const struct problem *problem, npu_tiling tiling)
{
    const npu_tensor *output = &problem->tensors[0], *a = &problem->tensors[1],
                     *b = &problem->tensors[2];
    npu_matmul_options product = NPU_MATMUL_OPTIONS_INIT;
    npu_conv_options conv = problem->conv;

    product.tiling = conv.tiling = tiling;
    switch (problem->kind) {
    case PROBLEM_MATMUL:
        return npu_matmul(stream, output, a, b, &product);
    case PROBLEM_CONV:
        return npu_conv(stream, output, a, b, NULL, &conv);
    case PROBLEM_CONV_GRAD_INPUT:
        return npu_conv_backward(stream, a, NULL, NULL, output, a, b, &conv);
    default:
        return npu_conv_backward(stream, NULL, b, NULL, output, a, b, &conv);
    }
}

/* Gives a tensor zeroed scratch memory that all its elements lie in. */
static npu_status furnish(npu_stream *stream, npu_tensor *tensor, npu_tensor *out_memory)
{
    int64_t below = 0, length = 1;

    for (int d = 0; d < tensor->ndim && npu_count(tensor); d++) {
        int64_t reach = (tensor->shape[d] - 1) * tensor->strides[d];

        below -= reach < 0 ? reach : 0;
        length += reach < 0 ? -reach : reach;
    }
    NPU_TRY(npu_tensor_scratch(stream, tensor->dtype, 1, &length, out_memory));
    tensor->data = (char *)out_memory->data + below * npu_dtype_size(tensor->dtype);
    return npu_queue_fill(stream, out_memory, npu_scalar_int(0), "npu_tuning_tune");
}

/* The candidates take turns, so that a busy moment on the host does not decide the winner. */
static npu_status search(npu_stream *stream, struct problem *problem, npu_tensor memory[3],
                         npu_tuning_result *result)
{
    uint64_t best[CANDIDATES];
    size_t winner = 0;

    for (int i = 0; i < 3; i++)
        NPU_TRY(furnish(stream, &problem->tensors[i], &memory[i]));
    NPU_TRY(npu_stream_synchronize(stream));
    for (size_t turn = 0; turn < ROUNDS * CANDIDATES; turn++) {
        size_t number = turn % CANDIDATES;
        uint64_t start = npu_now();

        NPU_TRY(run(stream, problem, candidate(number)));
        NPU_TRY(npu_stream_synchronize(stream));
        best[number] = npu_min(npu_now() - start, turn < CANDIDATES ? UINT64_MAX : best[number]);
    }

    /* A gain within the noise is not worth leaving the default for. */
    for (size_t number = 1; number < CANDIDATES; number++) {
        if (best[number] < npu_min(best[winner], best[0] - best[0] / 32))
            winner = number;
    }
    result->tiling = candidate(winner);
    result->default_ns = best[0];
    result->best_ns = best[winner];
    return NPU_OK;
}

npu_status npu_tuning_tune(npu_stream *stream, const char *file, npu_tuning_result *out_result)
{
    npu_tensor memory[3] = {0};
    char folder[PATH_MAX];
    struct problem problem;

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_options(out_result, sizeof(*out_result), __func__, "out_result"));
    NPU_REQUIRE_POINTER(file);
    if (tuning_active)
        return npu_fail(NPU_ERROR_INVALID_STATE, "%s: stop recording and planning first", __func__);
    NPU_TRY(problem_read(file, &problem, &out_result->tiling));
    NPU_TRY(tuning_store_folder(folder));
    NPU_TRY(tuning_make_folder(folder));

    npu_status status = search(stream, &problem, memory, out_result);

    for (int i = 0; i < 3; i++)
        npu_scratch_free(memory[i].data);
    NPU_TRY_AS(status, "%s", file);
    return problem_write(&problem, &out_result->tiling, folder);
}
