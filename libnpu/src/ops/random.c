/* SPDX-License-Identifier: MIT */
#include <npu/ops/random.h>

#include <inttypes.h>
#include <math.h>

#include "npu_packet_random.h"
#include "ops/kernel.h"
#include "ops/program_ops.h"

static npu_status check_call(npu_stream *stream, const npu_tensor *output,
                             const npu_generator *generator, const char *name, const char *argument)
{
    NPU_TRY(npu_check_stream(stream, name));
    NPU_TRY(npu_check_output(stream, output, name, argument));
    if (!generator)
        return npu_invalid("%s: generator is NULL", name);
    if (!generator->device_state)
        return NPU_OK;
    if ((uintptr_t)generator->device_state % sizeof(uint64_t))
        return npu_invalid("%s: the generator's device_state is not aligned", name);
    return npu_check_range(stream, generator->device_state, 2 * sizeof(uint64_t), name,
                           "the generator's device_state");
}

_Static_assert(NPU_RANDOM_PART_STEP == NPU_RANDOM_SKIP_UNIT, "a part's start goes into the packet");

/* What to draw. The parameters are the packet's. */
struct draw {
    enum npu_random_distribution distribution;
    uint64_t parameters[2];
    uint64_t first; /* the position of the output's first element */
};

static npu_status queue(npu_stream *stream, const npu_tensor *output,
                        const npu_generator *generator, struct draw draw, const char *name)
{
    struct npu_cost cost = {.bytes = npu_count(output) * npu_dtype_size(output->dtype)};
    struct npu_packet_random packet = {
        .header = {.type = NPU_PACKET_RANDOM, .size = sizeof(packet)},
        .address = (uintptr_t)output->data,
        .seed = generator->seed,
        .offset = generator->offset,
        .state = (uintptr_t)generator->device_state,
        .parameters = {draw.parameters[0], draw.parameters[1]},
        .distribution = draw.distribution,
        .type = output->dtype,
        .ndim = output->ndim,
        .skip = draw.first / NPU_RANDOM_SKIP_UNIT,
    };

    if (draw.first % NPU_RANDOM_PART_STEP || draw.first >= NPU_MAX_ELEMENTS)
        return npu_invalid("%s: first is %" PRIu64 ", not a multiple of %d below 2^40", name,
                           draw.first, NPU_RANDOM_PART_STEP);
    for (int d = 0; d < output->ndim; d++) {
        packet.shape[d] = output->shape[d];
        packet.strides[d] = output->strides[d];
    }
    return cost.bytes ? npu_launch(stream, name, &packet, sizeof(packet), &cost) : NPU_OK;
}

/* Moves the generator on if the call that used it has succeeded. */
static npu_status advance(npu_generator *generator, npu_status status)
{
    if (status == NPU_OK)
        generator->offset += NPU_RANDOM_STEP;
    return status;
}

static uint64_t bits_of(double value)
{
    return npu_scalar_float(value).value.i64;
}

static npu_status uniform(npu_stream *stream, const npu_tensor *output,
                          const npu_generator *generator, uint64_t first, double low, double high,
                          const char *name)
{
    struct draw draw = {NPU_RANDOM_UNIFORM, {bits_of(low), bits_of(high)}, first};

    NPU_TRY(check_call(stream, output, generator, name, "output"));
    NPU_TRY(npu_check_float(output, name, "output"));
    if (!isfinite(low) || !isfinite(high) || low > high)
        return npu_invalid("%s: low is %g and high is %g, which is no finite range", name, low,
                           high);
    return queue(stream, output, generator, draw, name);
}

npu_status npu_random_uniform(npu_stream *stream, const npu_tensor *output,
                              npu_generator *generator, double low, double high)
{
    return advance(generator, uniform(stream, output, generator, 0, low, high, __func__));
}

npu_status npu_random_uniform_part(npu_stream *stream, const npu_tensor *output,
                                   const npu_generator *generator, uint64_t first, double low,
                                   double high)
{
    return uniform(stream, output, generator, first, low, high, __func__);
}

static npu_status normal(npu_stream *stream, const npu_tensor *output,
                         const npu_generator *generator, uint64_t first, double mean, double stddev,
                         const char *name)
{
    struct draw draw = {NPU_RANDOM_NORMAL, {bits_of(mean), bits_of(stddev)}, first};

    NPU_TRY(check_call(stream, output, generator, name, "output"));
    NPU_TRY(npu_check_float(output, name, "output"));
    if (!(stddev >= 0))
        return npu_invalid("%s: stddev is %g, not 0 or more", name, stddev);
    return queue(stream, output, generator, draw, name);
}

npu_status npu_random_normal(npu_stream *stream, const npu_tensor *output, npu_generator *generator,
                             double mean, double stddev)
{
    return advance(generator, normal(stream, output, generator, 0, mean, stddev, __func__));
}

npu_status npu_random_normal_part(npu_stream *stream, const npu_tensor *output,
                                  const npu_generator *generator, uint64_t first, double mean,
                                  double stddev)
{
    return normal(stream, output, generator, first, mean, stddev, __func__);
}

npu_status npu_random_integer(npu_stream *stream, const npu_tensor *output,
                              npu_generator *generator, int64_t low, int64_t high)
{
    struct draw draw = {NPU_RANDOM_INTEGER, {low, (uint64_t)high - low + 1}, 0};

    NPU_TRY(check_call(stream, output, generator, __func__, "output"));
    NPU_REQUIRE(low <= high, "low is %" PRId64 ", above high, which is %" PRId64, low, high);
    return advance(generator, queue(stream, output, generator, draw, __func__));
}

static npu_status check_probability(double probability, const char *name, const char *argument)
{
    if (probability >= 0 && probability <= 1)
        return NPU_OK;
    return npu_invalid("%s: %s is %g, not 0 to 1", name, argument, probability);
}

/* A 32-bit word is below this with the given probability. */
static uint64_t threshold_for(double probability)
{
    return (uint64_t)(int64_t)(probability * 0x1p32);
}

npu_status npu_random_bernoulli(npu_stream *stream, const npu_tensor *output,
                                npu_generator *generator, double probability)
{
    NPU_TRY(check_call(stream, output, generator, __func__, "output"));
    NPU_TRY(check_probability(probability, __func__, "probability"));

    struct draw draw = {NPU_RANDOM_BERNOULLI, {threshold_for(probability)}, 0};

    return advance(generator, queue(stream, output, generator, draw, __func__));
}

npu_status npu_dropout_mask(npu_stream *stream, const npu_tensor *mask, npu_generator *generator,
                            double drop)
{
    NPU_TRY(check_call(stream, mask, generator, __func__, "mask"));
    NPU_TRY(npu_check_dtype(mask, NPU_U8, __func__, "mask"));
    NPU_TRY(check_probability(drop, __func__, "drop"));

    struct draw draw = {NPU_RANDOM_MASK, {threshold_for(1 - drop)}, 0};

    return advance(generator, queue(stream, mask, generator, draw, __func__));
}

/* The variant is whether the mask holds bits. */
static void build_dropout(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value x = npu_recipe_input(p, recipe, 0), keep;

    if (recipe->variant) {
        npu_value index = npu_program_index(p);
        npu_value byte = npu_program_lookup(p, 1, BINARY(SHR, index, INT(3)), NPU_I32);

        keep = BINARY(AND, BINARY(SHR, byte, CAST(BINARY(AND, index, INT(7)), NPU_I32)), INT(1));
    } else {
        keep = npu_program_input(p, 1, NPU_BOOL);
    }
    npu_program_output(p, 0, MUL(SELECT(keep, x, INT(0)), npu_program_scalar(p, 0, recipe->type)));
}

npu_status npu_dropout_apply(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                             const npu_tensor *mask, double drop)
{
    static const struct npu_kernel kernel = {.build = build_dropout, {"input", "mask"}, {"output"}};
    npu_scalar scale = npu_scalar_float(drop < 1 ? 1 / (1 - drop) : 0);

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_float_like(input, NULL, __func__, "input"));
    NPU_TRY(npu_check_float_like(output, input, __func__, "output"));
    NPU_TRY(npu_check_layout(mask, __func__, "mask"));
    NPU_TRY(check_probability(drop, __func__, "drop"));
    if (mask->dtype != NPU_U8) {
        NPU_TRY(npu_check_dtype(mask, NPU_BOOL, __func__, "mask"));
        NPU_TRY(npu_check_shape(mask, input->ndim, input->shape, __func__, "mask"));
    } else if (mask->ndim != 1 || !npu_tensor_is_dense(mask) ||
               8 * mask->shape[0] < npu_count(input)) {
        return npu_invalid("%s: mask is u8, so it needs one dense dimension of %" PRId64
                           " bytes or more",
                           __func__, (npu_count(input) + 7) / 8);
    }

    return NPU_KERNEL(stream, &kernel, .name = __func__, .type = npu_float_type_for(input),
                      .variant = mask->dtype == NPU_U8, .inputs = {input, mask},
                      .outputs = {output}, .scalars = &scale);
}
