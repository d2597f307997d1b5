/* SPDX-License-Identifier: MIT */
/*
 * Fourier transforms, one dimension after another. fft_plan.c does lengths with small factors. Any
 * other length becomes a convolution of such a length, by Bluestein's method: with the chirp
 * c[k] = exp(s pi i k^2 / n), the result is c times the convolution of (input times c) with 1 / c.
 */
#include <inttypes.h>
#include <math.h>
#include <npu/ops/fft.h>
#include <string.h>

#include "ops/fft_plan.h"
#include "ops/formula_text.h"
#include "ops/kernel.h"
#include "ops/program_ops.h"

/* Lines are transformed this many numbers at a time, so that the buffers stay in the cache. */
#define PIECE_ELEMENTS (1 << 17)

/* The cube engine is fastest on this many adjacent columns or more. */
#define WIDE 16

/* The transform along one dimension. Its tensors are those of ops/complex.h, and may be real. */
struct pass {
    struct fft_plan plan; /* longer than length, for a convolution */
    int64_t length;
    double scale;
    npu_tensor chirp, filter; /* for a convolution: c, and the transform of 1 / c */
    npu_tensor buffers[2];    /* each has room for a piece */
    int64_t piece_lines;
};

static void free_pass(struct pass *pass)
{
    npu_scratch_free(pass->buffers[1].data);
    npu_scratch_free(pass->buffers[0].data);
    npu_scratch_free(pass->filter.data);
    npu_scratch_free(pass->chirp.data);
    npu_scratch_free(pass->plan.tables.data);
}

static int64_t line_count(const npu_tensor *tensor, int dim)
{
    return npu_count(tensor) / npu_part_count(tensor) / tensor->shape[dim];
}

/* Whether the buffers hold the lines side by side, though the tensor has them one after another. */
static bool is_turned(const npu_tensor *lines, int dim)
{
    int64_t inner = 1;

    for (int d = dim + 1; d < lines->ndim - 1; d++)
        inner *= lines->shape[d];
    return inner < WIDE && line_count(lines, dim) >= WIDE;
}

static struct fft_work work_for(const struct pass *pass, const npu_tensor *lines)
{
    const int dim = pass->plan.dim, last = lines->ndim - 1;
    const bool turned = is_turned(lines, dim);
    struct fft_work work = {0};
    npu_tensor buffer = *lines;

    buffer.shape[dim] = turned ? 1 : pass->plan.length;
    buffer = npu_planar(NULL, pass->plan.dtype, &buffer);
    work.inner = buffer.strides[turned ? last : dim];
    work.outer = line_count(lines, dim) / work.inner;
    if (turned) {
        buffer.shape[dim] = pass->plan.length;
        buffer.strides[dim] = 2 * work.inner;
    }
    for (int i = 0; i < 2; i++) {
        work.buffers[i] = buffer;
        work.buffers[i].data = pass->buffers[i].data;
    }
    return work;
}

/* The scalars are 2 n with the direction's sign, and the period after which positions repeat. */
static void build_chirp(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value order = npu_program_scalar(p, 0, NPU_I64), parts[NPU_FORMULA_MAX_RESULTS];
    npu_value at = npu_program_index(p),
              k = BINARY(MIN, at, SUB(npu_program_scalar(p, 1, NPU_I64), at));
    npu_value power = CAST(BINARY(FMOD, MUL(k, k), order), recipe->type);

    npu_formula_expand(p, npu_formula_lookup(npu_word_of("root_of_unity")), recipe->type,
                       (npu_value[]){power, CAST(order, recipe->type)}, NAN, parts);
    npu_program_output(p, 0, parts[0]);
    npu_program_output(p, 1, parts[1]);
}

/* One line of the chirp, which broadcasts against tensors of ndim dimensions. */
static npu_status make_chirp(const struct pass *pass, int ndim, int64_t count, int sign,
                             npu_tensor *out_chirp)
{
    static const struct npu_kernel kernel = {.build = build_chirp, {NULL}, {"chirp", "chirp"}};
    const struct fft_plan *plan = &pass->plan;
    npu_tensor like = {.ndim = ndim}, parts[2];

    for (int d = 0; d < ndim; d++)
        like.shape[d] = d == plan->dim ? count : 1;
    NPU_TRY(npu_planar_scratch(plan->stream, plan->dtype, &like, out_chirp));
    for (int part = 0; part < 2; part++)
        parts[part] = npu_part(out_chirp, part);
    return NPU_KERNEL(plan->stream, &kernel, .name = plan->name, .type = NPU_F64,
                      .outputs = {&parts[0], &parts[1]},
                      .scalars = (npu_scalar[]){npu_scalar_int(2 * pass->length * sign),
                                                npu_scalar_int(plan->length)});
}

static npu_status prepare_convolution(struct pass *pass, int ndim, int sign)
{
    struct fft_work work;
    npu_tensor lines;

    NPU_TRY(make_chirp(pass, ndim, pass->length, sign, &pass->chirp));
    NPU_TRY(make_chirp(pass, ndim, pass->plan.length, -sign, &pass->filter));
    lines = pass->filter;
    work = work_for(pass, &lines);
    return fft_plan_run(&pass->plan, &work, &lines, &pass->filter, 1.0 / (double)pass->plan.length);
}

/* Exchanging the parts before and after a transform reverses its direction. */
static npu_tensor exchanged(const npu_tensor *lines)
{
    return npu_slice(lines, lines->ndim - 1, 1, 2, -1);
}

/* Fills a buffer with zeros from start on. */
static npu_status clear_tail(const struct fft_plan *plan, const npu_tensor *buffer, int64_t start)
{
    const npu_tensor tail = npu_slice(buffer, plan->dim, start, plan->length - start, 1);

    return npu_queue_fill(plan->stream, &tail, npu_scalar_int(0), plan->name);
}

static npu_status convolve(const struct pass *pass, struct fft_work *work, const npu_tensor *output,
                           const npu_tensor *input, double scale)
{
    const struct fft_plan *plan = &pass->plan;
    const int64_t given = input->shape[plan->dim], wanted = output->shape[plan->dim];
    npu_tensor lines = *fft_work_take(work), head = npu_slice(&lines, plan->dim, 0, given, 1);
    npu_tensor chirp = npu_slice(&pass->chirp, plan->dim, 0, given, 1);

    NPU_TRY(npu_queue_complex_mul(plan->stream, &head, input, &chirp, plan->name));
    NPU_TRY(clear_tail(plan, &lines, given));
    NPU_TRY(fft_plan_run(plan, work, &lines, NULL, 1));
    NPU_TRY(npu_queue_complex_mul(plan->stream, &lines, &lines, &pass->filter, plan->name));
    lines = exchanged(&lines);
    NPU_TRY(fft_plan_run(plan, work, &lines, NULL, scale));
    lines = exchanged(&lines);
    head = npu_slice(&lines, plan->dim, 0, wanted, 1);
    chirp = npu_slice(&pass->chirp, plan->dim, 0, wanted, 1);
    return npu_queue_complex_mul(plan->stream, output, &head, &chirp, plan->name);
}

/*
 * A real signal is twice the real part of the transform of half its spectrum, if the frequencies
 * that are their own mirror image count half. The variant is the dimension; the scalar, the length.
 */
static void build_half_spectrum(npu_program *p, const struct npu_recipe *recipe)
{
    npu_value k = npu_program_coordinate(p, recipe->variant), real = npu_recipe_input(p, recipe, 0);
    npu_value own_image = BINARY(LOGICAL_OR, BINARY(EQ, k, INT(0)),
                                 BINARY(EQ, ADD(k, k), npu_program_scalar(p, 0, NPU_I64)));

    npu_program_output(p, 0, SELECT(own_image, MUL(real, REAL(0.5)), real));
    npu_program_output(p, 1, SELECT(own_image, REAL(0), npu_recipe_input(p, recipe, 1)));
}

static npu_status weigh_half_spectrum(const struct pass *pass, const npu_tensor *to,
                                      const npu_tensor *from)
{
    static const struct npu_kernel kernel = {
        .build = build_half_spectrum, {"input", "input"}, {"buffer", "buffer"}};
    const npu_tensor parts[] = {npu_part(from, 0), npu_part(from, 1), npu_part(to, 0),
                                npu_part(to, 1)};
    const npu_scalar length = npu_scalar_int(pass->length);

    return NPU_KERNEL(pass->plan.stream, &kernel, .name = pass->plan.name, .type = pass->plan.dtype,
                      .variant = pass->plan.dim, .inputs = {&parts[0], &parts[1]},
                      .outputs = {&parts[2], &parts[3]}, .scalars = &length);
}

/* The next buffer, cut down to the length and the parts of like. */
static npu_tensor take_like(struct fft_work *work, const npu_tensor *like)
{
    npu_tensor view = *fft_work_take(work);

    memcpy(view.shape, like->shape, sizeof(view.shape));
    return view;
}

/* The dma engine transposes faster than the cube engine can as it goes. */
static npu_status run_turned(const struct fft_plan *plan, struct fft_work *work,
                             const npu_tensor *output, npu_tensor lines, double scale)
{
    npu_tensor result;

    if (lines.data != work->buffers[!work->free].data) {
        result = take_like(work, &lines);
        NPU_TRY(npu_queue_copy(plan->stream, &result, &lines, plan->name));
        lines = result;
    }
    /* The stages take turns, so this is the buffer that the last one does not read. */
    result = work->buffers[work->free ^ !(plan->stages % 2)];
    memcpy(result.shape, output->shape, sizeof(result.shape));
    NPU_TRY(fft_plan_run(plan, work, &lines, &result, scale));
    return npu_queue_copy(plan->stream, output, &result, plan->name);
}

static npu_status transform_piece(const struct pass *pass, const npu_tensor *output,
                                  const npu_tensor *input)
{
    const struct fft_plan *plan = &pass->plan;
    const bool convolves = plan->length != pass->length;
    struct fft_work work = work_for(pass, output);
    npu_tensor lines = *input;
    double scale = pass->scale;

    if (npu_part_count(output) == 1) {
        const npu_tensor *buffer = fft_work_take(&work);

        lines = npu_slice(buffer, plan->dim, 0, input->shape[plan->dim], 1);
        NPU_TRY(weigh_half_spectrum(pass, &lines, input));
        if (!convolves) {
            NPU_TRY(clear_tail(plan, buffer, lines.shape[plan->dim]));
            lines = *buffer;
        }
        scale *= 2;
    }
    if (convolves)
        return convolve(pass, &work, output, &lines, scale);
    if (is_turned(output, plan->dim))
        return run_turned(plan, &work, output, lines, scale);
    return fft_plan_run(plan, &work, &lines, output, scale);
}

/* At least one. */
static int64_t how_many_fit(int64_t room, int64_t each)
{
    return room > each ? room / each : 1;
}

/* Cuts the outermost dimension that has more than one line, until the pieces fit the buffers. */
static npu_status transform_pieces(const struct pass *pass, const npu_tensor *output,
                                   const npu_tensor *input)
{
    const int64_t lines = line_count(output, pass->plan.dim);
    int64_t size, step;
    int d = 0;

    if (lines <= pass->piece_lines)
        return transform_piece(pass, output, input);
    while (d == pass->plan.dim || output->shape[d] == 1)
        d++;
    size = output->shape[d];
    step = how_many_fit(pass->piece_lines, lines / size);
    for (int64_t start = 0; start < size; start += step) {
        const npu_tensor to = npu_slice(output, d, start, (int64_t)npu_min(step, size - start), 1);
        const npu_tensor from = npu_slice(input, d, start, to.shape[d], 1);

        NPU_TRY(transform_pieces(pass, &to, &from));
    }
    return NPU_OK;
}

/* The least length from 2 n - 1 on that is a product of twos, threes and fives. */
static int64_t convolution_length(int64_t length)
{
    int64_t best = INT64_MAX;

    for (int64_t fives = 1; fives < 4 * length; fives *= 5) {
        for (int64_t odd = fives; odd < 4 * length; odd *= 3) {
            int64_t candidate = odd;

            while (candidate < 2 * length - 1)
                candidate *= 2;
            best = candidate < best ? candidate : best;
        }
    }
    return best;
}

/* What all the passes of a call share. */
struct call {
    npu_stream *stream;
    const char *name;
    int sign;
};

static npu_status transform_along(const struct call *call, const npu_tensor *output,
                                  const npu_tensor *input, int dim, double scale)
{
    const int64_t length = (npu_part_count(output) == 1 ? output : input)->shape[dim];
    const bool direct = fft_is_smooth(length, FFT_MAX_PRIME);
    __attribute__((cleanup(free_pass))) struct pass pass = {
        .plan = {call->stream, call->name, output->dtype, dim,
                 direct ? length : convolution_length(length)},
        .length = length,
        .scale = scale,
    };
    int64_t size;

    pass.piece_lines = how_many_fit(PIECE_ELEMENTS, pass.plan.length);
    if (pass.piece_lines > WIDE)
        pass.piece_lines -= pass.piece_lines % WIDE;
    size = 2 * (int64_t)npu_min(pass.piece_lines, line_count(output, dim)) * pass.plan.length;
    for (int i = 0; i < 2; i++)
        NPU_TRY(npu_tensor_scratch(call->stream, output->dtype, 1, &size, &pass.buffers[i]));
    NPU_TRY(fft_plan_prepare(&pass.plan, call->sign));
    if (!direct)
        NPU_TRY(prepare_convolution(&pass, output->ndim, call->sign));
    return transform_pieces(&pass, output, input);
}

/* Complex tensors, along each of dims. All passes but the first work in place. */
static npu_status transform(const struct call *call, const npu_tensor *output,
                            const npu_tensor *input, uint32_t dims, double scale)
{
    for (int d = output->ndim; d--;) {
        if (!(dims >> d & 1))
            continue;
        NPU_TRY(transform_along(call, output, input, d, scale));
        input = output;
        scale = 1;
    }
    return NPU_OK;
}

static npu_status check_tensors(const struct call *call, const npu_tensor *output,
                                const npu_tensor *input)
{
    NPU_TRY(npu_check_stream(call->stream, call->name));
    NPU_TRY(npu_check_output(call->stream, output, call->name, "output"));
    NPU_TRY(npu_check_input(call->stream, input, call->name, "input"));
    if (input->dtype != NPU_F32 && input->dtype != NPU_F64)
        return npu_invalid("%s: input is %s, not f32 or f64", call->name,
                           npu_dtype_name(input->dtype));
    return npu_check_dtype(output, input->dtype, call->name, "output");
}

/* signal has the transforms' lengths, and a last dimension for its parts. */
static npu_status check_lengths(const char *name, const npu_tensor *signal, uint32_t dims)
{
    if (!dims || dims >> (signal->ndim - 1))
        return npu_invalid("%s: dims is %#x, but must name some of the %d dimensions", name, dims,
                           signal->ndim - 1);
    for (int d = 0; d < signal->ndim; d++) {
        if (dims >> d & 1 && (!signal->shape[d] || signal->shape[d] > NPU_FFT_MAX_LENGTH))
            return npu_fail(signal->shape[d] ? NPU_ERROR_LIMIT : NPU_ERROR_INVALID_ARGUMENT,
                            "%s: dimension %d has the length %" PRId64 ", not 1 to 2^30", name, d,
                            signal->shape[d]);
    }
    return NPU_OK;
}

/* Checks a real tensor against its spectrum, and gives it a last dimension of size 1. */
static npu_status check_real(const char *name, const npu_tensor *real, const npu_tensor *spectrum,
                             uint32_t dims, int *halved, bool forward, npu_tensor *out_signal)
{
    const char *argument = forward ? "output" : "input";
    npu_tensor expected = *real;

    NPU_TRY(npu_check_ndim(real, 1, NPU_MAX_DIMS - 1, name, forward ? "input" : "output"));
    NPU_TRY(npu_check_complex(spectrum, name, argument));
    NPU_TRY(npu_check_apart(spectrum, real, name, "input"));
    expected.strides[expected.ndim] = 0;
    expected.shape[expected.ndim++] = 1;
    *out_signal = expected;
    NPU_TRY(check_lengths(name, out_signal, dims));
    if (*halved < -real->ndim || *halved >= real->ndim ||
        !(dims >> (*halved + real->ndim) % real->ndim & 1))
        return npu_invalid("%s: halved is %d, which is not among dims, %#x", name, *halved, dims);
    *halved = (*halved + real->ndim) % real->ndim;

    expected.shape[real->ndim] = 2;
    if (!forward || spectrum->ndim != expected.ndim ||
        spectrum->shape[*halved] != real->shape[*halved])
        expected.shape[*halved] = real->shape[*halved] / 2 + 1;
    return npu_check_shape(spectrum, expected.ndim, expected.shape, name, argument);
}

/* Clears the imaginary parts at the frequencies 0 and n / 2, where a real signal has none. */
static npu_status make_ends_real(const struct call *call, const npu_tensor *spectrum,
                                 const npu_tensor *signal, uint32_t dims)
{
    npu_tensor ends = npu_part(spectrum, 1);

    for (int d = 0; d < ends.ndim; d++) {
        if (dims >> d & 1)
            ends = npu_slice(&ends, d, 0, 2 - signal->shape[d] % 2, signal->shape[d] / 2);
    }
    return npu_queue_fill(call->stream, &ends, npu_scalar_int(0), call->name);
}

npu_status npu_fft(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                   uint32_t dims, npu_fft_direction direction, double scale)
{
    const struct call call = {stream, __func__, direction};

    NPU_TRY(check_tensors(&call, output, input));
    NPU_TRY(npu_check_complex(input, __func__, "input"));
    NPU_TRY(npu_check_shape(output, input->ndim, input->shape, __func__, "output"));
    NPU_TRY(check_lengths(__func__, input, dims));
    NPU_REQUIRE(direction == NPU_FFT_FORWARD || direction == NPU_FFT_INVERSE,
                "direction %d is unknown", (int)direction);
    return npu_count(output) ? transform(&call, output, input, dims, scale) : NPU_OK;
}

npu_status npu_fft_from_real(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                             uint32_t dims, int halved, double scale)
{
    const struct call call = {stream, __func__, NPU_FFT_FORWARD};
    npu_tensor signal;

    NPU_TRY(check_tensors(&call, output, input));
    NPU_TRY(check_real(__func__, input, output, dims, &halved, true, &signal));
    if (!npu_count(output))
        return NPU_OK;
    NPU_TRY(transform_along(&call, output, &signal, halved, scale));
    NPU_TRY(transform(&call, output, output, dims & ~(1U << halved), 1));
    return make_ends_real(&call, output, &signal, dims);
}

npu_status npu_fft_to_real(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                           uint32_t dims, int halved, double scale)
{
    const struct call call = {stream, __func__, NPU_FFT_INVERSE};
    npu_tensor signal;
    NPU_SCRATCH(spectrum);

    NPU_TRY(check_tensors(&call, output, input));
    NPU_TRY(check_real(__func__, output, input, dims, &halved, false, &signal));
    if (!npu_count(output))
        return NPU_OK;
    if (dims == 1U << halved)
        return transform_along(&call, &signal, input, halved, scale);

    NPU_TRY(npu_planar_scratch(stream, input->dtype, input, &spectrum));
    NPU_TRY(npu_queue_copy(stream, &spectrum, input, __func__));
    NPU_TRY(make_ends_real(&call, &spectrum, &signal, dims));
    NPU_TRY(transform(&call, &spectrum, &spectrum, dims & ~(1U << halved), 1));
    return transform_along(&call, &signal, &spectrum, halved, scale);
}
