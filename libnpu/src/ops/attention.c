/* SPDX-License-Identifier: MIT */
/*
 * Attention, a block of queries at a time: a product gives the block's scores against all the keys
 * that it sees, a row program turns them into weights, and another product applies those. A block's
 * scores stay in cache, and the backward pass works them out again instead of keeping them. Where
 * the cube engine's own attention applies, it takes the whole forward pass, and most of each block
 * of the backward pass.
 *
 * Tensors are viewed as [batch, key head, query head within it, sequence, width], so that heads
 * which share keys become more rows of one product.
 */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <npu/ops.h>

#include "ops/attend.h"
#include "ops/contraction.h"
#include "ops/copy.h"
#include "ops/kernel.h"
#include "ops/program_ops.h"

#define BLOCK_SCORES (1 << 20)
#define FEWEST_ROWS  32  /* below this, packing the keys would outweigh the products */
#define BAND_ROWS    128 /* short blocks skip more of what is masked */

enum {
    BATCH,
    GROUP,
    HEAD,
    SEQUENCE,
    WIDTH,
    DIMS
};

#define BOOL_MASK 1 /* a variant of the row program */

/* The inputs of the programs that make weights. */
enum {
    SCORES,
    MASK,
    BIAS,
    SINK,
    ROW_MAX,
    ROW_SUM
};

static const npu_attention_options defaults = NPU_ATTENTION_OPTIONS_INIT;
static const npu_attention_pattern everything = NPU_ATTENTION_PATTERN_INIT;

/* A view whose ndim is 0 is absent. */
struct attention {
    npu_stream *stream;
    const char *name;
    const npu_attention_options *options;
    npu_attention_pattern pattern; /* with the diagonals brought near the scores */
    npu_dtype sum_type;
    double scale;
    int64_t shape[DIMS]; /* of all the scores */
    int64_t block[DIMS]; /* of the most that are held at once */
    npu_tensor query, key, value, mask, bias, sink, output, logsumexp, row_max, row_sum;
    npu_tensor grad_output, grad_query, grad_key, grad_value, grad_mask, grad_sink;
    bool has_results; /* a backward pass that reads output, row_max and row_sum */
    bool accumulates; /* several blocks add to grad_key and grad_value */
    npu_tensor weights, grad_weights, kept, dots, key_sums, value_sums; /* scratch */
};

struct block {
    int64_t first[DIMS], shape[DIMS];
    uint64_t number;
};

static npu_value masked_score(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value score = npu_recipe_input(p, recipe, SCORES);

    if (npu_recipe_has(recipe, BIAS))
        score = ADD(score, npu_recipe_input(p, recipe, BIAS));
    if (recipe->variant & BOOL_MASK)
        score = SELECT(npu_program_input(p, MASK, NPU_BOOL), score, REAL(-INFINITY));
    else if (npu_recipe_has(recipe, MASK))
        score = ADD(score, npu_recipe_input(p, recipe, MASK));
    return score;
}

/* The scalars are the pattern's diagonals and prefix, counted from the corner of these scores. */
static void build_band(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value key = npu_program_coordinate(p, WIDTH), query = npu_program_coordinate(p, SEQUENCE);
    npu_value seen = BINARY(LE, key, ADD(query, npu_program_scalar(p, 1, NPU_I64)));

    if (recipe->variant) {
        seen = BINARY(LOGICAL_AND, seen,
                      BINARY(GE, key, ADD(query, npu_program_scalar(p, 0, NPU_I64))));
        seen = BINARY(LOGICAL_OR, seen, BINARY(LT, key, npu_program_scalar(p, 2, NPU_I64)));
    }
    npu_program_output(p, 0, SELECT(seen, npu_recipe_input(p, recipe, 0), REAL(-INFINITY)));
}

static const struct npu_kernel band_kernel = {.build = build_band, {"scores"}, {"scores"}};

static npu_value replace(npu_program *p, npu_value value, double unwanted, double instead)
{
    return SELECT(BINARY(EQ, value, REAL(unwanted)), REAL(instead), value);
}

/* An input that is the same along a row, as a value of the row. */
static npu_value row_input(npu_program *p, const struct npu_recipe *recipe, int input)
{
    return REDUCE(MAX, npu_recipe_input(p, recipe, input));
}

/* A softmax under the mask, in which a row with nothing to see gives zeros. */
static void build_weights(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value sink = npu_recipe_has(recipe, SINK) ? row_input(p, recipe, SINK) : 0;
    npu_value score = masked_score(p, recipe), largest = REDUCE(MAX, score);

    if (sink)
        largest = BINARY(MAX, largest, sink);

    npu_value top = replace(p, largest, -INFINITY, 0);
    npu_value power = UNARY(EXP, SUB(score, top)), sum = REDUCE(SUM, power);

    if (sink)
        sum = ADD(sum, UNARY(EXP, SUB(sink, top)));

    npu_value total = replace(p, sum, 0, 1);

    npu_program_output(p, 0, MUL(power, UNARY(RECIPROCAL, total)));
    npu_recipe_output(p, recipe, 1, ADD(top, UNARY(LOG, total)));
    npu_recipe_output(p, recipe, 2, replace(p, largest, -INFINITY, -FLT_MAX));
    npu_recipe_output(p, recipe, 3, sum);
}

static const struct npu_kernel weights_kernel = {.build = build_weights,
                                                 {"scores", "mask", "bias", "sink"},
                                                 {"weights", "logsumexp", "row_max", "row_sum"}};

static npu_value known_weight(npu_program *p, const struct npu_recipe *recipe, npu_value score)
{
    npu_value top = replace(p, npu_recipe_input(p, recipe, ROW_MAX), -INFINITY, 0);
    npu_value power = UNARY(EXP, SUB(score, top));

    if (!npu_recipe_has(recipe, ROW_SUM))
        return power;
    return DIV(power, replace(p, npu_recipe_input(p, recipe, ROW_SUM), 0, 1));
}

static void build_known_weights(npu_program *p, const struct npu_recipe *recipe)
{
    npu_program_output(p, 0, known_weight(p, recipe, masked_score(p, recipe)));
}

static const struct npu_kernel known_weights_kernel = {
    .build = build_known_weights,
    {"scores", "mask", "bias", "sink", "row_max", "row_sum"},
    {"weights"}};

/* This equals the sum over all keys of each weight times its gradient. */
static const struct npu_kernel dots_kernel = {"dot", .inputs = {"grad_output", "output"}, {"dots"}};

static const struct npu_kernel grad_scores_kernel = {
    "softmax_backward_given", .inputs = {"grad_weights", "dots", "weights"}, {"grad_scores"}};

static void build_grad_sink(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value weight = known_weight(p, recipe, npu_recipe_input(p, recipe, SINK));

    npu_program_output(p, 0, UNARY(NEG, MUL(weight, npu_recipe_input(p, recipe, 0))));
}

static const struct npu_kernel grad_sink_kernel = {
    .build = build_grad_sink, {"dots", [SINK] = "sink", "row_max", "row_sum"}, {"grad_sink"}};

static const npu_tensor *present(const npu_tensor *view)
{
    return view->ndim ? view : NULL;
}

static int64_t within(int64_t value, int64_t lowest, int64_t highest)
{
    return value > highest || lowest > highest ? highest : value < lowest ? lowest : value;
}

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

    npu_narrow(&view, WIDTH, block->first[WIDTH], block->shape[WIDTH]);
    return view;
}

static npu_tensor for_keys(const npu_tensor *tensor, const struct block *block)
{
    npu_tensor view = *tensor;

    for (int d = BATCH; d <= GROUP; d++)
        npu_narrow(&view, d, block->first[d], block->shape[d]);
    npu_narrow(&view, SEQUENCE, block->first[WIDTH], block->shape[WIDTH]);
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

/* Leaves alone the first keys, as far as every query of the block sees them. */
static npu_status hide_outside_band(const struct attention *at, const struct block *block,
                                    npu_tensor scores)
{
    const npu_attention_pattern *pattern = &at->pattern;
    int64_t row = block->first[SEQUENCE], start = block->first[WIDTH];
    int64_t end = start + block->shape[WIDTH];
    bool hides_earlier = row + block->shape[SEQUENCE] - 1 + pattern->first_diagonal > start;
    int64_t from = hides_earlier ? start : within(row + pattern->last_diagonal, start, end);

    if (!hides_earlier && row + pattern->last_diagonal + 1 >= end)
        return NPU_OK;
    npu_narrow(&scores, WIDTH, from - start, end - from);

    const npu_scalar limits[] = {npu_scalar_int(pattern->first_diagonal + row - from),
                                 npu_scalar_int(pattern->last_diagonal + row - from),
                                 npu_scalar_int(pattern->prefix - from)};

    return NPU_KERNEL(at->stream, &band_kernel, .name = at->name, .type = at->sum_type,
                      .variant = hides_earlier || pattern->prefix, .inputs = {&scores},
                      .outputs = {&scores}, .scalars = limits);
}

/* Leaves the block's weights in at->weights, and which of them survive dropout in at->kept. */
static npu_status weigh(const struct attention *at, const struct block *block)
{
    npu_tensor keys = for_keys(&at->key, block), weights = in_scratch(&at->weights, block);
    npu_tensor mask = for_scores(&at->mask, block), bias = for_scores(&at->bias, block);
    npu_tensor sink = for_queries(&at->sink, block), logsumexp = for_queries(&at->logsumexp, block);
    npu_tensor max = for_queries(&at->row_max, block), sum = for_queries(&at->row_sum, block);
    struct npu_kernel_call call = {
        .name = at->name,
        .type = at->sum_type,
        .variant = mask.ndim && mask.dtype == NPU_BOOL ? BOOL_MASK : 0,
        .inputs = {&weights, present(&mask), present(&bias)},
        .outputs = {&weights, present(&logsumexp)},
    };

    if (at->has_results) {
        call.inputs[ROW_MAX] = &max;
        call.inputs[ROW_SUM] = present(&sum);
    } else {
        call.row_dims = 1U << WIDTH;
        call.inputs[SINK] = present(&sink);
        call.outputs[2] = present(&max);
        call.outputs[3] = present(&sum);
    }
    NPU_TRY(multiply(at, weights, for_queries(&at->query, block), transposed_matrices(&keys), true,
                     false));
    NPU_TRY(hide_outside_band(at, block, weights));
    NPU_TRY(npu_kernel_launch(at->stream, at->has_results ? &known_weights_kernel : &weights_kernel,
                              &call));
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

/* The softmax's backward pass, in place, where its sum runs over keys that may not be here. */
static npu_status known_softmax_backward(const struct attention *at, const struct block *block,
                                         const npu_tensor *grad, const npu_tensor *weights)
{
    npu_tensor dots = for_queries(&at->dots, block);

    return NPU_KERNEL(at->stream, &grad_scores_kernel, .name = at->name, .type = at->sum_type,
                      .inputs = {grad, &dots, weights}, .outputs = {grad});
}

/* The diagonal for attend_describe(), for a block that starts at this query. */
static int64_t diagonal_from(const struct attention *at, int64_t query)
{
    return at->options->causal ? query : ATTEND_ALL_KEYS;
}

/* The engine keeps a key's scores side by side, and the remaining products read them best so. */
static npu_tensor by_keys(const npu_tensor *scratch, const struct block *block)
{
    npu_tensor view = in_scratch(scratch, block);

    view.strides[HEAD] = view.shape[SEQUENCE];
    view.strides[SEQUENCE] = 1;
    view.strides[WIDTH] = view.shape[HEAD] * view.shape[SEQUENCE];
    return view;
}

/* Writes the block's grad_query, and gives views of its weights and of its scores' gradient. */
static npu_status start_backward_block(const struct attention *at, const struct block *block,
                                       npu_tensor *weights, npu_tensor *grad)
{
    npu_tensor query = for_queries(&at->query, block), mask = for_scores(&at->mask, block);
    npu_tensor keys = for_keys(&at->key, block), values = for_keys(&at->value, block);
    npu_tensor grad_output = for_queries(&at->grad_output, block);
    npu_tensor grad_query = for_queries(&at->grad_query, block);
    const npu_tensor *const views[NPU_ATTEND_SLOTS] = {
        &query,  &keys, &values, &mask, &grad_output, [NPU_ATTEND_GRAD_QUERY] = &grad_query,
        weights, grad};
    struct npu_packet_attend packet;

    *weights = by_keys(&at->weights, block);
    *grad = by_keys(&at->grad_weights, block);
    if (!at->has_results && !at->kept.ndim &&
        attend_describe(views, at->scale, diagonal_from(at, block->first[SEQUENCE]), &packet))
        return attend_launch(at->stream, at->name, &packet);

    *weights = in_scratch(&at->weights, block);
    *grad = in_scratch(&at->grad_weights, block);
    NPU_TRY(weigh(at, block));
    NPU_TRY(multiply(at, *grad, grad_output, transposed_matrices(&values), false, false));
    NPU_TRY(drop(at, block, grad));
    NPU_TRY(at->has_results ? known_softmax_backward(at, block, grad, weights)
                            : npu_softmax_backward(at->stream, grad, grad, weights, WIDTH));
    return grad_query.ndim ? multiply(at, grad_query, *grad, keys, true, false) : NPU_OK;
}

static npu_status backward_block(const struct attention *at, const struct block *block)
{
    npu_tensor weights, grad, grad_output = for_queries(&at->grad_output, block);

    NPU_TRY(start_backward_block(at, block, &weights, &grad));
    if (at->grad_mask.ndim) {
        npu_tensor grad_mask = for_scores(&at->grad_mask, block);

        NPU_TRY(npu_queue_copy(at->stream, &grad_mask, &grad, at->name));
    }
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

static bool has_band(const struct attention *at)
{
    return at->pattern.first_diagonal > -at->shape[SEQUENCE] ||
           at->pattern.last_diagonal < at->shape[WIDTH];
}

/* Narrows the block to the keys that its queries see, or to one key if they see none. */
static void choose_keys(const struct attention *at, struct block *block)
{
    const npu_attention_pattern *pattern = &at->pattern;
    int64_t row = block->first[SEQUENCE], keys = at->shape[WIDTH];
    int64_t start = pattern->prefix ? 0 : within(row + pattern->first_diagonal, 0, keys - 1);
    int64_t end = within(row + block->shape[SEQUENCE] + pattern->last_diagonal, start + 1, keys);

    block->first[WIDTH] = start;
    block->shape[WIDTH] = within(pattern->prefix, end, keys) - start;
}

/* Depends on the shapes and the band alone, so that both passes drop the same weights. */
static void choose_block(struct attention *at)
{
    int64_t room = BLOCK_SCORES / (at->shape[HEAD] * at->shape[WIDTH]);
    int64_t rows = has_band(at) && room > BAND_ROWS ? BAND_ROWS : room;

    /* Blocks of a band are about equal, since a short last one would skip little. */
    if (rows == BAND_ROWS && at->shape[SEQUENCE] > rows) {
        int64_t bundles = (at->shape[SEQUENCE] - 1) / NPU_ATTEND_BUNDLE + 1;

        rows = ((bundles - 1) / ((at->shape[SEQUENCE] - 1) / rows + 1) + 1) * NPU_ATTEND_BUNDLE;
    }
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
        for (d = 0; d <= SEQUENCE; d++)
            block.shape[d] = within(at->shape[d] - block.first[d], 1, at->block[d]);
        choose_keys(at, &block);
        NPU_TRY(run(at, &block));
        for (d = SEQUENCE; d >= 0 && (block.first[d] += at->block[d]) >= at->shape[d]; d--)
            block.first[d] = 0;
    }
    return NPU_OK;
}

static npu_status release(const struct attention *at, npu_status status)
{
    const npu_tensor *scratch[] = {&at->weights, &at->grad_weights, &at->kept,
                                   &at->dots,    &at->key_sums,     &at->value_sums};

    for (size_t i = 0; i < NPU_COUNT_OF(scratch); i++)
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
    READ_OPTIONAL,
    WRITE,
    WRITE_OPTIONAL
};

static npu_status take(const struct attention *at, const char *argument, const npu_tensor *tensor,
                       enum access access, int ndim, const int64_t *shape, npu_tensor *out_view)
{
    if (!tensor && (access == READ_OPTIONAL || access == WRITE_OPTIONAL))
        return NPU_OK;
    NPU_TRY((access < WRITE ? npu_check_input : npu_check_output)(at->stream, tensor, at->name,
                                                                  argument));
    NPU_TRY(npu_check_float(tensor, at->name, argument));
    NPU_TRY(npu_check_shape(tensor, ndim, shape, at->name, argument));
    *out_view = by_groups(at, tensor);
    return NPU_OK;
}

/* For an optional tensor that broadcasts to the scores' shape. */
static npu_status take_broadcast(const struct attention *at, const char *argument,
                                 const npu_tensor *tensor, const int64_t *shape,
                                 npu_tensor *out_view)
{
    if (!tensor)
        return NPU_OK;
    NPU_TRY(npu_check_input(at->stream, tensor, at->name, argument));
    NPU_TRY(npu_broadcast(tensor, 4, shape, at->name, argument, out_view));
    *out_view = by_groups(at, out_view);
    return NPU_OK;
}

static npu_status take_pattern(struct attention *at, const npu_attention_pattern *pattern,
                               const int64_t *shape)
{
    int64_t queries = shape[2], keys = shape[3];

    NPU_TRY(npu_check_options(pattern, sizeof(*pattern), at->name, "pattern"));
    if (pattern->prefix < 0)
        return npu_invalid("%s: prefix is %" PRId64 ", below 0", at->name, pattern->prefix);
    at->pattern.first_diagonal = within(pattern->first_diagonal, -queries, keys);
    at->pattern.last_diagonal =
        at->options->causal ? 0 : within(pattern->last_diagonal, -queries, keys);
    at->pattern.prefix = within(pattern->prefix, 0, keys);
    NPU_TRY(take_broadcast(at, "bias", pattern->bias, shape, &at->bias));
    if (!pattern->sink)
        return NPU_OK;

    NPU_TRY(npu_check_input(at->stream, pattern->sink, at->name, "sink"));
    NPU_TRY(npu_check_shape(pattern->sink, 1, &shape[1], at->name, "sink"));
    at->sink = by_groups(at, &(npu_tensor){.data = pattern->sink->data,
                                           .dtype = pattern->sink->dtype,
                                           .ndim = 3,
                                           .shape = {shape[0], shape[1], queries},
                                           .strides = {0, pattern->sink->strides[0], 0}});
    return NPU_OK;
}

/* pattern is NULL for the functions that take none. */
static npu_status take_inputs(struct attention *at, const npu_tensor *query, const npu_tensor *key,
                              const npu_tensor *value, const npu_attention_pattern *pattern)
{
    const npu_attention_options *options = at->options;
    const npu_tensor *inputs[] = {query, key, value};
    const char *name = at->name, *arguments[] = {"query", "key", "value"};

    NPU_TRY(npu_check_stream(at->stream, name));
    NPU_TRY(npu_check_options(options, sizeof(*options), name, "options"));
    if (pattern && options->causal)
        return npu_invalid("%s: options are causal; set the pattern's last_diagonal", name);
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

    const int64_t scores[] = {q[0], q[1], q[2], k[2]};

    NPU_TRY(take_broadcast(at, "mask", options->mask, scores, &at->mask));
    return take_pattern(at, pattern ? pattern : &everything, scores);
}

static npu_status forward(struct attention *at)
{
    if (has_scores(at)) {
        choose_block(at);
        return release(at, for_each_block(at, forward_block));
    }
    if (at->row_max.ndim) {
        NPU_TRY(at->sink.ndim ? npu_queue_copy(at->stream, &at->row_max, &at->sink, at->name)
                              : npu_queue_fill(at->stream, &at->row_max, npu_scalar_float(-FLT_MAX),
                                               at->name));
        NPU_TRY(
            npu_queue_fill(at->stream, &at->row_sum, npu_scalar_int(!!at->sink.ndim), at->name));
    }
    NPU_TRY(clear(at, &at->logsumexp));
    return clear(at, &at->output);
}

npu_status npu_attention(npu_stream *stream, const npu_tensor *output, const npu_tensor *logsumexp,
                         const npu_tensor *query, const npu_tensor *key, const npu_tensor *value,
                         const npu_attention_options *options)
{
    struct attention at = {
        .stream = stream, .name = __func__, .options = options ? options : &defaults};

    NPU_TRY(take_inputs(&at, query, key, value, NULL));

    const int64_t shape[] = {query->shape[0], query->shape[1], query->shape[2], value->shape[3]};

    NPU_TRY(take(&at, "output", output, WRITE, 4, shape, &at.output));
    NPU_TRY(take(&at, "logsumexp", logsumexp, WRITE_OPTIONAL, 3, shape, &at.logsumexp));

    const npu_tensor *const views[NPU_ATTEND_SLOTS] = {
        &at.query, &at.key, &at.value, &at.mask, [NPU_ATTEND_OUT] = &at.output, &at.logsumexp};
    struct npu_packet_attend packet;

    if (at.options->dropout == 0 &&
        attend_describe(views, at.scale, diagonal_from(&at, 0), &packet))
        return attend_launch(stream, __func__, &packet);
    return forward(&at);
}

npu_status npu_partial_attention(npu_stream *stream, const npu_tensor *output,
                                 const npu_tensor *row_max, const npu_tensor *row_sum,
                                 const npu_tensor *query, const npu_tensor *key,
                                 const npu_tensor *value, const npu_attention_options *options,
                                 const npu_attention_pattern *pattern)
{
    struct attention at = {
        .stream = stream, .name = __func__, .options = options ? options : &defaults};

    NPU_TRY(take_inputs(&at, query, key, value, pattern ? pattern : &everything));

    const int64_t shape[] = {query->shape[0], query->shape[1], query->shape[2], value->shape[3]};

    NPU_TRY(take(&at, "output", output, WRITE, 4, shape, &at.output));
    NPU_TRY(take(&at, "row_max", row_max, WRITE, 3, shape, &at.row_max));
    NPU_TRY(take(&at, "row_sum", row_sum, WRITE, 3, shape, &at.row_sum));
    return forward(&at);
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

/* Leaves each query's dot of output and grad_output in at->dots, and writes grad_sink. */
static npu_status use_results(struct attention *at)
{
    NPU_TRY(npu_tensor_scratch(at->stream, at->sum_type, DIMS, at->row_max.shape, &at->dots));
    NPU_TRY(NPU_KERNEL(at->stream, &dots_kernel, .name = at->name, .type = at->sum_type,
                       .row_dims = 1U << WIDTH, .inputs = {&at->grad_output, &at->output},
                       .outputs = {&at->dots}));
    return NPU_KERNEL(
        at->stream, &grad_sink_kernel, .name = at->name, .type = at->sum_type,
        .inputs = {&at->dots, [SINK] = &at->sink, &at->row_max, present(&at->row_sum)},
        .outputs = {present(&at->grad_sink)});
}

static npu_status backward(struct attention *at)
{
    struct block whole = {.shape[SEQUENCE] = at->shape[SEQUENCE]};

    if (at->has_results)
        NPU_TRY(use_results(at));
    if (!has_scores(at)) {
        NPU_TRY(clear(at, &at->grad_query));
        NPU_TRY(clear(at, &at->grad_key));
        return clear(at, &at->grad_value);
    }
    choose_block(at);
    choose_keys(at, &whole);
    at->accumulates =
        whole.shape[WIDTH] < at->shape[WIDTH] || at->block[SEQUENCE] < at->shape[SEQUENCE];
    if (at->accumulates) {
        NPU_TRY(start_sums(at, &at->grad_key, &at->key_sums));
        NPU_TRY(start_sums(at, &at->grad_value, &at->value_sums));
        if (has_band(at))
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

static npu_status take_gradients(struct attention *at, const npu_tensor *grad_query,
                                 const npu_tensor *grad_key, const npu_tensor *grad_value,
                                 const npu_tensor *query, const npu_tensor *key,
                                 const npu_tensor *value)
{
    NPU_TRY(take(at, "grad_query", grad_query, WRITE_OPTIONAL, 4, query->shape, &at->grad_query));
    NPU_TRY(take(at, "grad_key", grad_key, WRITE_OPTIONAL, 4, key->shape, &at->grad_key));
    return take(at, "grad_value", grad_value, WRITE_OPTIONAL, 4, value->shape, &at->grad_value);
}

npu_status npu_attention_backward(npu_stream *stream, const npu_tensor *grad_query,
                                  const npu_tensor *grad_key, const npu_tensor *grad_value,
                                  const npu_tensor *grad_mask, const npu_tensor *grad_output,
                                  const npu_tensor *query, const npu_tensor *key,
                                  const npu_tensor *value, const npu_attention_options *options)
{
    struct attention at = {
        .stream = stream, .name = __func__, .options = options ? options : &defaults};

    NPU_TRY(take_inputs(&at, query, key, value, NULL));

    const int64_t *q = query->shape;

    NPU_TRY(take(&at, "grad_output", grad_output, READ, 4,
                 (int64_t[]){q[0], q[1], q[2], value->shape[3]}, &at.grad_output));
    NPU_TRY(take_gradients(&at, grad_query, grad_key, grad_value, query, key, value));
    NPU_TRY(take(&at, "grad_mask", grad_mask, WRITE_OPTIONAL, 4,
                 (int64_t[]){q[0], q[1], q[2], key->shape[2]}, &at.grad_mask));
    return release(&at, backward(&at));
}

npu_status npu_partial_attention_backward(npu_stream *stream, const npu_tensor *grad_query,
                                          const npu_tensor *grad_key, const npu_tensor *grad_value,
                                          const npu_tensor *grad_bias, const npu_tensor *grad_sink,
                                          const npu_tensor *grad_output, const npu_tensor *output,
                                          const npu_tensor *row_max, const npu_tensor *row_sum,
                                          const npu_tensor *query, const npu_tensor *key,
                                          const npu_tensor *value,
                                          const npu_attention_options *options,
                                          const npu_attention_pattern *pattern)
{
    struct attention at = {.stream = stream,
                           .name = __func__,
                           .options = options ? options : &defaults,
                           .has_results = true};

    NPU_TRY(take_inputs(&at, query, key, value, pattern ? pattern : &everything));
    NPU_REQUIRE(!grad_sink || at.sink.ndim, "there is a grad_sink, but no sink");

    const int64_t shape[] = {query->shape[0], query->shape[1], query->shape[2], value->shape[3]};

    NPU_TRY(take(&at, "grad_output", grad_output, READ, 4, shape, &at.grad_output));
    NPU_TRY(take(&at, "output", output, READ, 4, shape, &at.output));
    NPU_TRY(take(&at, "row_max", row_max, READ, 3, shape, &at.row_max));
    NPU_TRY(take(&at, "row_sum", row_sum, READ_OPTIONAL, 3, shape, &at.row_sum));
    NPU_TRY(take_gradients(&at, grad_query, grad_key, grad_value, query, key, value));
    NPU_TRY(take(&at, "grad_bias", grad_bias, WRITE_OPTIONAL, 4,
                 (int64_t[]){shape[0], shape[1], shape[2], key->shape[2]}, &at.grad_mask));
    NPU_TRY(take(&at, "grad_sink", grad_sink, WRITE_OPTIONAL, 3, shape, &at.grad_sink));
    return release(&at, backward(&at));
}
