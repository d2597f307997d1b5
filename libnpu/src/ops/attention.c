/* SPDX-License-Identifier: MIT */
/*
 * Attention, a block of queries at a time: a product gives the block's scores against all the keys
 * that it sees, a row program turns them into weights, and another product applies those. A block's
 * scores stay in cache, and the backward pass works them out again instead of keeping them.
 *
 * Tensors are viewed as [batch, key head, query head within it, sequence, width], so that heads
 * which share keys become more rows of one product.
 */
#include <inttypes.h>
#include <math.h>
#include <npu/ops.h>

#include "ops/contraction.h"
#include "ops/copy.h"
#include "ops/kernel.h"
#include "ops/program_ops.h"

#define BLOCK_SCORES (1 << 20)
#define FEWEST_ROWS  32  /* below this, packing the keys would outweigh the products */
#define CAUSAL_ROWS  128 /* short blocks skip more of what is masked */

enum {
    BATCH,
    GROUP,
    HEAD,
    SEQUENCE,
    WIDTH,
    DIMS
};

#define BOOL_MASK 1 /* a variant of the row program */

static const npu_attention_options defaults = NPU_ATTENTION_OPTIONS_INIT;

/* A view whose ndim is 0 is absent. */
struct attention {
    npu_stream *stream;
    const char *name;
    const npu_attention_options *options;
    npu_dtype sum_type;
    double scale;
    int64_t shape[DIMS]; /* of all the scores */
    int64_t block[DIMS]; /* of the most that are held at once */
    npu_tensor query, key, value, mask, output, logsumexp;
    npu_tensor grad_output, grad_query, grad_key, grad_value, grad_mask;
    bool accumulates; /* several blocks add to grad_key and grad_value */
    npu_tensor weights, grad_weights, kept, key_sums, value_sums; /* scratch */
};

struct block {
    int64_t first[DIMS], shape[DIMS];
    uint64_t number;
};

static npu_value masked_score(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value score = npu_recipe_input(p, recipe, 0);

    if (recipe->variant & BOOL_MASK)
        score = SELECT(npu_program_input(p, 1, NPU_BOOL), score, REAL(-INFINITY));
    else if (npu_recipe_has(recipe, 1))
        score = ADD(score, npu_recipe_input(p, recipe, 1));
    return score;
}

/* For the square of a block that the diagonal crosses. */
static void build_causal(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value seen =
        BINARY(LE, npu_program_coordinate(p, WIDTH), npu_program_coordinate(p, SEQUENCE));

    npu_program_output(p, 0, SELECT(seen, npu_recipe_input(p, recipe, 0), REAL(-INFINITY)));
}

static const struct npu_kernel causal_kernel = {build_causal, {"scores"}, {"scores"}};

static npu_value replace(npu_program *p, npu_value value, double unwanted, double instead)
{
    return SELECT(BINARY(EQ, value, REAL(unwanted)), REAL(instead), value);
}

/* A softmax under the mask, in which a row with nothing to see gives zeros. */
static void build_weights(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value score = masked_score(p, recipe), top = replace(p, REDUCE(MAX, score), -INFINITY, 0);
    npu_value power = UNARY(EXP, SUB(score, top)), total = replace(p, REDUCE(SUM, power), 0, 1);

    npu_program_output(p, 0, MUL(power, UNARY(RECIPROCAL, total)));
    npu_recipe_output(p, recipe, 1, ADD(top, UNARY(LOG, total)));
}

static const struct npu_kernel weights_kernel = {
    build_weights, {"scores", "mask"}, {"weights", "logsumexp"}};

/* The block's part of a tensor that has a row for each query. */
static npu_tensor for_queries(const npu_tensor *tensor, const struct block *block)
{
    npu_tensor view = *tensor;

    for (int d = BATCH; d <= SEQUENCE; d++)
        npu_narrow(&view, d, block->first[d], block->shape[d]);
    return view;
}

static npu_tensor for_scores(const npu_tensor *tensor, const struct block *block)
{
    npu_tensor view = for_queries(tensor, block);

    view.shape[WIDTH] = block->shape[WIDTH];
    return view;
}

static npu_tensor for_keys(const npu_tensor *tensor, const struct block *block)
{
    npu_tensor view = *tensor;

    for (int d = BATCH; d <= GROUP; d++)
        npu_narrow(&view, d, block->first[d], block->shape[d]);
    view.shape[SEQUENCE] = block->shape[WIDTH];
    return view;
}

static npu_tensor in_scratch(const npu_tensor *scratch, const struct block *block)
{
    return npu_tensor_dense(scratch->data, scratch->dtype, DIMS, block->shape);
}

static npu_status multiply(const struct attention *at, npu_tensor output, npu_tensor a,
                           npu_tensor b, bool scaled, bool adds)
{
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;

    options.alpha = scaled ? at->scale : options.alpha;
    options.addend = adds ? &output : NULL;
    return multiply_matrices(at->stream, at->name, &output, &a, &b, &options);
}

/* The keys before the block's first query are seen by all of it. */
static npu_status hide_later_keys(const struct attention *at, const struct block *block,
                                  npu_tensor scores)
{
    int64_t first = block->first[SEQUENCE];

    if (first + 1 >= block->shape[WIDTH])
        return NPU_OK;
    npu_narrow(&scores, WIDTH, first, block->shape[WIDTH] - first);
    return npu_kernel_launch(
        at->stream, &causal_kernel,
        &(struct npu_kernel_call){
            .name = at->name, .type = at->sum_type, .inputs = {&scores}, .outputs = {&scores}});
}

/* Leaves the block's weights in at->weights, and which of them survive dropout in at->kept. */
static npu_status weigh(const struct attention *at, const struct block *block)
{
    npu_tensor keys = for_keys(&at->key, block), weights = in_scratch(&at->weights, block);
    npu_tensor mask = for_scores(&at->mask, block), logsumexp = for_queries(&at->logsumexp, block);
    struct npu_kernel_call call = {
        .name = at->name,
        .type = at->sum_type,
        .variant = mask.ndim && mask.dtype == NPU_BOOL ? BOOL_MASK : 0,
        .row_dims = 1U << WIDTH,
        .inputs = {&weights, mask.ndim ? &mask : NULL},
        .outputs = {&weights, logsumexp.ndim ? &logsumexp : NULL},
    };

    NPU_TRY(multiply(at, weights, for_queries(&at->query, block), transposed_matrices(&keys), true,
                     false));
    if (at->options->causal)
        NPU_TRY(hide_later_keys(at, block, weights));
    NPU_TRY(npu_kernel_launch(at->stream, &weights_kernel, &call));
    if (!at->kept.ndim)
        return NPU_OK;

    /* Blocks take different keys of the generator, so the call uses up only one offset. */
    npu_generator generator = at->options->generator;
    npu_tensor kept = in_scratch(&at->kept, block);

    generator.seed += block->number * UINT64_C(0x9e3779b97f4a7c15);
    return npu_random_bernoulli(at->stream, &kept, &generator, 1 - at->options->dropout);
}

static npu_status drop(const struct attention *at, const struct block *block,
                       const npu_tensor *values)
{
    if (!at->kept.ndim)
        return NPU_OK;

    npu_tensor kept = in_scratch(&at->kept, block);

    return npu_dropout_apply(at->stream, values, values, &kept, at->options->dropout);
}

static npu_status forward_block(const struct attention *at, const struct block *block)
{
    npu_tensor weights = in_scratch(&at->weights, block);

    NPU_TRY(weigh(at, block));
    NPU_TRY(drop(at, block, &weights));
    return multiply(at, for_queries(&at->output, block), weights, for_keys(&at->value, block),
                    false, false);
}

static npu_status backward_block(const struct attention *at, const struct block *block)
{
    npu_tensor weights = in_scratch(&at->weights, block),
               grad = in_scratch(&at->grad_weights, block);
    npu_tensor grad_output = for_queries(&at->grad_output, block);
    npu_tensor values = for_keys(&at->value, block);

    NPU_TRY(weigh(at, block));
    NPU_TRY(multiply(at, grad, grad_output, transposed_matrices(&values), false, false));
    NPU_TRY(drop(at, block, &grad));
    NPU_TRY(npu_softmax_backward(at->stream, &grad, &grad, &weights, WIDTH));
    if (at->grad_mask.ndim) {
        npu_tensor grad_mask = for_scores(&at->grad_mask, block);

        NPU_TRY(npu_queue_copy(at->stream, &grad_mask, &grad, at->name));
    }
    if (at->grad_query.ndim)
        NPU_TRY(multiply(at, for_queries(&at->grad_query, block), grad, for_keys(&at->key, block),
                         true, false));
    if (at->grad_key.ndim) {
        NPU_TRY(multiply(at, for_keys(at->key_sums.ndim ? &at->key_sums : &at->grad_key, block),
                         transposed_matrices(&grad), for_queries(&at->query, block), true,
                         at->accumulates));
    }
    if (!at->grad_value.ndim)
        return NPU_OK;
    NPU_TRY(drop(at, block, &weights));
    return multiply(at, for_keys(at->value_sums.ndim ? &at->value_sums : &at->grad_value, block),
                    transposed_matrices(&weights), grad_output, false, at->accumulates);
}

static int64_t within(int64_t value, int64_t lowest, int64_t highest)
{
    return value > highest || lowest > highest ? highest : value < lowest ? lowest : value;
}

/* Depends on the shapes alone, so that both passes drop the same weights. */
static void choose_block(struct attention *at)
{
    int64_t room = BLOCK_SCORES / (at->shape[HEAD] * at->shape[WIDTH]);
    int64_t rows = at->options->causal && room > CAUSAL_ROWS ? CAUSAL_ROWS : room;

    at->block[WIDTH] = at->shape[WIDTH];
    at->block[HEAD] = at->shape[HEAD];
    at->block[SEQUENCE] = within(rows, FEWEST_ROWS, at->shape[SEQUENCE]);
    room /= at->block[SEQUENCE];
    at->block[GROUP] = within(room, 1, at->shape[GROUP]);
    at->block[BATCH] = within(room / at->block[GROUP], 1, at->shape[BATCH]);
}

static npu_status for_each_block(struct attention *at,
                                 npu_status (*run)(const struct attention *, const struct block *))
{
    struct block block = {0};

    NPU_TRY(npu_tensor_scratch(at->stream, at->sum_type, DIMS, at->block, &at->weights));
    if (at->options->dropout > 0)
        NPU_TRY(npu_tensor_scratch(at->stream, NPU_BOOL, DIMS, at->block, &at->kept));

    for (int d = 0; d >= 0; block.number++) {
        for (d = 0; d < DIMS; d++)
            block.shape[d] = within(at->shape[d] - block.first[d], 1, at->block[d]);
        if (at->options->causal)
            block.shape[WIDTH] =
                within(block.first[SEQUENCE] + block.shape[SEQUENCE], 1, at->shape[WIDTH]);
        NPU_TRY(run(at, &block));
        for (d = SEQUENCE; d >= 0 && (block.first[d] += at->block[d]) >= at->shape[d]; d--)
            block.first[d] = 0;
    }
    return NPU_OK;
}

static npu_status release(const struct attention *at, npu_status status)
{
    const npu_tensor *scratch[] = {&at->weights, &at->grad_weights, &at->kept, &at->key_sums,
                                   &at->value_sums};

    for (size_t i = 0; i < sizeof(scratch) / sizeof(scratch[0]); i++)
        npu_scratch_free(scratch[i]->data);
    return status;
}

static bool has_scores(const struct attention *at)
{
    return at->shape[BATCH] && at->shape[HEAD] && at->shape[SEQUENCE] && at->shape[WIDTH];
}

static npu_status clear(const struct attention *at, const npu_tensor *tensor)
{
    return tensor->ndim ? npu_queue_fill(at->stream, tensor, npu_scalar_int(0), at->name) : NPU_OK;
}

/* Splits the heads of a [B, heads, rows] or [B, heads, rows, width] tensor into groups. */
static npu_tensor by_groups(const struct attention *at, const npu_tensor *tensor)
{
    int64_t heads = at->shape[GROUP] ? tensor->shape[1] / at->shape[GROUP] : 0;
    const int64_t *strides = tensor->strides;
    bool wide = tensor->ndim == 4;

    return (npu_tensor){
        .data = tensor->data,
        .dtype = tensor->dtype,
        .ndim = DIMS,
        .shape = {tensor->shape[0], at->shape[GROUP], heads, tensor->shape[2],
                  wide ? tensor->shape[3] : 1},
        .strides = {strides[0], at->shape[GROUP] > 1 ? heads * strides[1] : 0, strides[1],
                    strides[2], wide ? strides[3] : 0},
    };
}

enum access {
    READ,
    WRITE,
    WRITE_OPTIONAL
};

static npu_status take(const struct attention *at, const char *argument, const npu_tensor *tensor,
                       enum access access, int ndim, const int64_t *shape, npu_tensor *out_view)
{
    if (!tensor && access == WRITE_OPTIONAL)
        return NPU_OK;
    NPU_TRY((access == READ ? npu_check_input : npu_check_output)(at->stream, tensor, at->name,
                                                                  argument));
    NPU_TRY(npu_check_float(tensor, at->name, argument));
    NPU_TRY(npu_check_shape(tensor, ndim, shape, at->name, argument));
    *out_view = by_groups(at, tensor);
    return NPU_OK;
}

static npu_status take_inputs(struct attention *at, const npu_tensor *query, const npu_tensor *key,
                              const npu_tensor *value)
{
    const npu_attention_options *options = at->options;
    const npu_tensor *inputs[] = {query, key, value};
    const char *name = at->name, *arguments[] = {"query", "key", "value"};

    NPU_TRY(npu_check_stream(at->stream, name));
    NPU_TRY(npu_check_options(options, sizeof(*options), name, "options"));
    at->sum_type = NPU_F32;
    for (int i = 0; i < 3; i++) {
        NPU_TRY(npu_check_layout(inputs[i], name, arguments[i]));
        NPU_TRY(npu_check_ndim(inputs[i], 4, 4, name, arguments[i]));
        at->sum_type = inputs[i]->dtype == NPU_F64 ? NPU_F64 : at->sum_type;
    }

    const int64_t *q = query->shape, *k = key->shape;

    if (k[1] ? q[1] % k[1] : q[1])
        return npu_invalid("%s: key has %" PRId64 " heads, which do not divide query's %" PRId64,
                           name, k[1], q[1]);
    if (!(options->dropout >= 0 && options->dropout <= 1))
        return npu_invalid("%s: dropout is %g, not 0 to 1", name, options->dropout);

    at->scale = options->has_scale ? options->scale : q[3] ? 1 / sqrt((double)q[3]) : 1;
    at->shape[BATCH] = q[0];
    at->shape[GROUP] = k[1];
    at->shape[HEAD] = k[1] ? q[1] / k[1] : 0;
    at->shape[SEQUENCE] = q[2];
    at->shape[WIDTH] = k[2];
    NPU_TRY(take(at, "query", query, READ, 4, q, &at->query));
    NPU_TRY(take(at, "key", key, READ, 4, (int64_t[]){q[0], k[1], k[2], q[3]}, &at->key));
    NPU_TRY(take(at, "value", value, READ, 4, (int64_t[]){q[0], k[1], k[2], value->shape[3]},
                 &at->value));
    if (__builtin_mul_overflow(q[1], k[2], &(int64_t){0}))
        return npu_fail(NPU_ERROR_LIMIT, "%s: query's heads times key's length overflows", name);
    if (!options->mask)
        return NPU_OK;

    NPU_TRY(npu_check_input(at->stream, options->mask, name, "mask"));
    NPU_TRY(npu_broadcast(options->mask, 4, (int64_t[]){q[0], q[1], q[2], k[2]}, name, "mask",
                          &at->mask));
    at->mask = by_groups(at, &at->mask);
    return NPU_OK;
}

npu_status npu_attention(npu_stream *stream, const npu_tensor *output, const npu_tensor *logsumexp,
                         const npu_tensor *query, const npu_tensor *key, const npu_tensor *value,
                         const npu_attention_options *options)
{
    struct attention at = {
        .stream = stream, .name = __func__, .options = options ? options : &defaults};

    NPU_TRY(take_inputs(&at, query, key, value));

    const int64_t shape[] = {query->shape[0], query->shape[1], query->shape[2], value->shape[3]};

    NPU_TRY(take(&at, "output", output, WRITE, 4, shape, &at.output));
    NPU_TRY(take(&at, "logsumexp", logsumexp, WRITE_OPTIONAL, 3, shape, &at.logsumexp));
    if (!has_scores(&at)) {
        NPU_TRY(clear(&at, &at.logsumexp));
        return clear(&at, &at.output);
    }
    choose_block(&at);
    return release(&at, for_each_block(&at, forward_block));
}

/* Zeroes what the blocks add to: the gradient itself, or sums in scratch if it is of a half type.
 */
static npu_status start_sums(const struct attention *at, const npu_tensor *gradient,
                             npu_tensor *sums)
{
    if (!gradient->ndim || npu_dtype_size(gradient->dtype) >= sizeof(float))
        return clear(at, gradient);
    NPU_TRY(npu_tensor_scratch(at->stream, NPU_F32, DIMS, gradient->shape, sums));
    return clear(at, sums);
}

static npu_status backward(struct attention *at)
{
    bool hides_keys = at->options->causal && at->shape[SEQUENCE] < at->shape[WIDTH];

    choose_block(at);
    at->accumulates = hides_keys || at->block[SEQUENCE] < at->shape[SEQUENCE];
    if (at->accumulates) {
        NPU_TRY(start_sums(at, &at->grad_key, &at->key_sums));
        NPU_TRY(start_sums(at, &at->grad_value, &at->value_sums));
        if (at->options->causal)
            NPU_TRY(clear(at, &at->grad_mask));
    }
    NPU_TRY(npu_tensor_scratch(at->stream, at->sum_type, DIMS, at->block, &at->grad_weights));
    NPU_TRY(for_each_block(at, backward_block));
    if (at->key_sums.ndim)
        NPU_TRY(npu_queue_copy(at->stream, &at->grad_key, &at->key_sums, at->name));
    if (at->value_sums.ndim)
        NPU_TRY(npu_queue_copy(at->stream, &at->grad_value, &at->value_sums, at->name));
    return NPU_OK;
}

npu_status npu_attention_backward(npu_stream *stream, const npu_tensor *grad_query,
                                  const npu_tensor *grad_key, const npu_tensor *grad_value,
                                  const npu_tensor *grad_mask, const npu_tensor *grad_output,
                                  const npu_tensor *query, const npu_tensor *key,
                                  const npu_tensor *value, const npu_attention_options *options)
{
    struct attention at = {
        .stream = stream, .name = __func__, .options = options ? options : &defaults};

    NPU_TRY(take_inputs(&at, query, key, value));

    const int64_t *q = query->shape;

    NPU_TRY(take(&at, "grad_output", grad_output, READ, 4,
                 (int64_t[]){q[0], q[1], q[2], value->shape[3]}, &at.grad_output));
    NPU_TRY(take(&at, "grad_query", grad_query, WRITE_OPTIONAL, 4, q, &at.grad_query));
    NPU_TRY(take(&at, "grad_key", grad_key, WRITE_OPTIONAL, 4, key->shape, &at.grad_key));
    NPU_TRY(take(&at, "grad_value", grad_value, WRITE_OPTIONAL, 4, value->shape, &at.grad_value));
    NPU_TRY(take(&at, "grad_mask", grad_mask, WRITE_OPTIONAL, 4,
                 (int64_t[]){q[0], q[1], q[2], key->shape[2]}, &at.grad_mask));
    if (has_scores(&at))
        return release(&at, backward(&at));
    NPU_TRY(clear(&at, &at.grad_query));
    NPU_TRY(clear(&at, &at.grad_key));
    return clear(&at, &at.grad_value);
}
