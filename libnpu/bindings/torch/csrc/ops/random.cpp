// SPDX-License-Identifier: MIT
// Random distributions and dropout.
#include <ATen/native/UnaryOps.h>
#include <ATen/ops/result_type.h>
#include <ATen/ops/searchsorted.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>

#include <numbers>

#include "ops/formulas.h"
#include "ops/kernel.h"
#include "ops/pieces.h"

namespace torch_npu::ops
{

using Generator = std::optional<at::Generator>;

// Calls one of libnpu's npu_random_* functions.
template <typename... Params, typename... Args>
static void draw(npu_status (*function)(npu_stream *, const npu_tensor *, npu_generator *,
                                        Params...),
                 const TensorBase &out, const Generator &generator, Args... args)
{
    Operand target(out);
    npu_generator state = at_npu::native::reserve_random(generator, c10_npu::current_device());
    enqueue(function, target, &state, args...);
}

static void check_floating(const TensorBase &out, const char *name)
{
    check_takes(at::isFloatingType(out.scalar_type()), name, out.scalar_type());
}

namespace
{

// One draw of standard numbers, with enough bits for results of the given type. It is made a piece
// at a time, and how it is cut does not change the numbers.
class Draw
{
public:
    static Draw uniform(ScalarType type, const Generator &generator) // in [0, 1)
    {
        return {npu_random_uniform_part, type, generator};
    }
    static Draw normal(ScalarType type, const Generator &generator)
    {
        return {npu_random_normal_part, type, generator};
    }

    // A number for each element.
    Tensor of(const Piece &piece) const { return from(piece.position, piece.sizes); }

    // A row of numbers for each element of a vector.
    Tensor rows(const Piece &piece, int64_t length) const
    {
        return from(piece.position * length, {piece.sizes[0], length});
    }

    Tensor from(int64_t position, IntArrayRef sizes) const
    {
        int64_t early = position % NPU_RANDOM_PART_STEP, count = c10::multiply_integers(sizes);
        Tensor result = early ? empty({early + count}, type_) : empty(sizes, type_);

        enqueue(part_, result, &state_, position - early, 0, 1);
        return early ? result.narrow(0, early, count).view(sizes) : result;
    }

private:
    using Part = decltype(&npu_random_uniform_part);

    Draw(Part part, ScalarType type, const Generator &generator)
        : part_(part), type_(type == at::kDouble ? at::kDouble : at::kFloat),
          state_(at_npu::native::reserve_random(generator, c10_npu::current_device()))
    {
    }

    Part part_;
    ScalarType type_;
    npu_generator state_;
};

} // namespace

NPU_STUB(uniform_stub, [](TensorIteratorBase &iter, double low, double high, Generator generator) {
    check_floating(iter.output(), "uniform");
    draw(npu_random_uniform, iter.output(), generator, low, high);
});

NPU_STUB(normal_stub,
         [](const TensorBase &self, double mean, double deviation, Generator generator) {
             check_floating(self, "normal");
             draw(npu_random_normal, self, generator, mean, deviation);
         });

NPU_STUB(random_from_to_stub, [](TensorIteratorBase &iter, uint64_t range, int64_t low,
                                 Generator generator) {
    draw(npu_random_integer, iter.output(), generator, low, static_cast<int64_t>(low + range - 1));
});

NPU_STUB(random_full_64_bits_range_stub, [](TensorIteratorBase &iter, Generator generator) {
    draw(npu_random_integer, iter.output(), generator, INT64_MIN, INT64_MAX);
});

// Up to the greatest number below which the type holds every integer.
NPU_STUB(random_stub, [](TensorIteratorBase &iter, Generator generator) {
    static constexpr int64_t kGreatest[] = {1,         UINT8_MAX,       INT8_MAX, INT16_MAX,
                                            INT32_MAX, INT64_MAX,       1 << 11,  1 << 8,
                                            1 << 24,   int64_t{1} << 53}; // by npu_dtype
    const size_t type = engine_type(iter.dtype());

    check_takes(type < std::size(kGreatest), "random_", iter.dtype());
    draw(npu_random_integer, iter.output(), generator, 0, kGreatest[type]);
});

NPU_STUB(bernoulli_scalar_stub, [](const TensorBase &self, double p, Generator generator) {
    draw(npu_random_bernoulli, self, generator, p);
});

NPU_STUB(bernoulli_tensor_stub,
         [](const TensorBase &self, const TensorBase &chances, Generator generator) {
             static Kernel kernel("bernoulli", kFloats, [](Value u, Value p) {
                 return (u < p) + checked((p >= 0 && p <= 1) - 1, 1);
             });
             Tensor p = Tensor(chances).to(self.device()).expand(self.sizes());
             Draw u = Draw::uniform(p.scalar_type(), generator);

             for (const Piece &piece : pieces(self.sizes(), sizeof(double)))
                 kernel(p.scalar_type(), {piece.of(Tensor(self))}, {u.of(piece), piece.of(p)});
         });

// Turns standard numbers into another distribution.
static void transform(Kernel &kernel, const Tensor &out, const Draw &draw,
                      Kernel::Numbers parameters)
{
    for (const Piece &piece : pieces(out.sizes(), sizeof(double)))
        kernel(out.scalar_type(), {piece.of(out)}, {draw.of(piece)}, parameters);
}

// The kernel is the inverse of a distribution function.
static void invert(Kernel &kernel, const Tensor &out, const Generator &generator,
                   Kernel::Numbers parameters)
{
    transform(kernel, out, Draw::uniform(out.scalar_type(), generator), parameters);
}

// Standard exponential, and never 0: multinomial divides by it.
static Value exponential(Value u)
{
    return -log1p(-max(u, element_type() == at::kDouble ? 0x1p-54 : 0x1p-24));
}

NPU_STUB(exponential_stub, [](TensorIteratorBase &iter, double rate, Generator generator) {
    static Kernel kernel("exponential", kFloats,
                         [](Value u, Value rate) { return exponential(u) / rate; });
    invert(kernel, iter.output(), generator, {rate});
});

NPU_STUB(geometric_stub, [](TensorIteratorBase &iter, double p, Generator generator) {
    static Kernel kernel("geometric", kNumbers,
                         [](Wide u, Wide rate) { return ceil(exponential(u) / rate); });
    invert(kernel, iter.output(), generator, {-std::log1p(-p)});
});

NPU_STUB(cauchy_stub,
         [](TensorIteratorBase &iter, double median, double scale, Generator generator) {
             static Kernel kernel("cauchy", kFloats, [](Value u, Value median, Value scale) {
                 return median + scale * tan(std::numbers::pi * (u - 0.5));
             });
             invert(kernel, iter.output(), generator, {median, scale});
         });

NPU_STUB(log_normal_stub,
         [](TensorIteratorBase &iter, double mean, double deviation, Generator generator) {
             static Kernel kernel("log_normal", kFloats, [](Value z, Value mean, Value deviation) {
                 return exp(mean + deviation * z);
             });
             const Tensor &out = iter.output();
             check_floating(out, "log_normal");
             transform(kernel, out, Draw::normal(iter.dtype(), generator), {mean, deviation});
         });

NPU_STUB(multinomial_with_replacement_stub, [](Tensor &out, const Tensor &self, int64_t,
                                               Generator generator) {
    Tensor bounds = empty(self.sizes(), at::kDouble), total = bounds.narrow(-1, -1, 1);

    enqueue(npu_scan, NPU_SCAN_SUM, bounds, nullptr, self, -1);
    assert_on_device(
        self.amin(-1, true).ge(0).logical_and_(total.gt(0)).logical_and_(total.lt(kInfinity)));
    Tensor u = Draw::uniform(at::kDouble, generator).from(0, out.sizes());
    out.copy_(at::searchsorted(bounds, u.mul_(total), false, true));
});

static Tensor &randperm_out(int64_t n, Generator generator, Tensor &out)
{
    TORCH_CHECK(n >= 0, "n must be non-negative, got ", n);
    check_fits(std::max<int64_t>(n - 1, 0), out.scalar_type());
    out.resize_({n});
    Tensor order = out.scalar_type() == at::kLong ? out : empty({n}, at::kLong);

    // Random keys, which their order then replaces.
    draw(npu_random_integer, order, generator, INT64_MIN, INT64_MAX);
    enqueue(npu_sort, nullptr, order, order, 0, false);
    if (!order.is_same(out))
        copy(out, order);
    return out;
}

static Tensor scale_kept(const Tensor &input, const Tensor &mask, double scale)
{
    static const Formula formula("dropout");
    ScalarType type = at::result_type(input, scale);
    at::DimVector sizes = at::infer_size_dimvector(input.sizes(), mask.sizes());
    Tensor out = empty_like(input.expand(sizes), type);

    formula(type, {out}, {input, mask}, {scale});
    return out;
}

static Tensors2 dropout(const Tensor &input, double p, std::optional<bool> train)
{
    TORCH_CHECK(p >= 0 && p <= 1, "dropout probability has to be between 0 and 1, but got ", p);
    if (!train.value_or(true))
        return {input.clone(), full(input.sizes(), true, at::kBool)};
    Tensor mask = empty_like(input, at::kBool);

    draw(npu_random_bernoulli, mask, std::nullopt, 1 - p);
    return {scale_kept(input, mask, p == 1 ? 0 : 1 / (1 - p)), mask};
}

static Tensor rrelu(const Tensor &self, Tensor &noise, const Scalar &low, const Scalar &high,
                    bool training, Generator generator)
{
    static Kernel kernel("rrelu", kFloats, [](Value x, Value u, Value low, Value high) -> Values {
        Value slope = select(x <= 0, cast(low + u * (high - low), element_type()), 1);
        return {x * slope, slope};
    });
    Tensor out = empty_like(self);

    TORCH_CHECK(self.sizes() == noise.sizes(),
                "noise tensor shape must match self tensor shape. Got self.shape = ", self.sizes(),
                " noise.shape = ", noise.sizes());
    Tensor u =
        training ? Draw::uniform(self.scalar_type(), generator).from(0, self.sizes()) : Tensor();

    kernel(self.scalar_type(), {out, training ? noise : empty_like(self)}, {self, {u, 0.5}},
           {low, high});
    return out;
}

static Tensor &rrelu_in_place(Tensor &self, Tensor &noise, const Scalar &low, const Scalar &high,
                              bool training, Generator generator)
{
    return self.copy_(rrelu(self, noise, low, high, training, std::move(generator)));
}

// A rejection sampler cannot loop here, so each element gets a row of attempts, and keeps the first
// that is accepted. The rows are long enough that all fail less than once in 10^10 elements.
static constexpr int64_t kGammaAttempts = 8, kPoissonAttempts = 18;

static Value first_accepted(Value candidate, Value accepted)
{
    return sum(select(row_index() == reduce(NPU_REDUCE_ARGMAX, accepted), candidate, 0));
}

static double least_normal(ScalarType type)
{
    return type == at::kDouble ? DBL_MIN : type == at::kHalf ? 0x1p-14 : FLT_MIN;
}

// Marsaglia and Tsang's method, in f64. Below 1, the shape is raised by 1 and the result scaled
// down.
static Tensor gamma(const Tensor &shape, ScalarType type, const Generator &generator)
{
    static Kernel kernel("gamma", kFloats, [](Wide shape, Wide z, Wide u, Wide boost) {
        Value d = select(shape < 1, shape + 1, shape) - 1.0 / 3, root = 1 + z * rsqrt(9 * d);
        Value v = select(root > 0, root * root * root, 1);
        Value accepted = root > 0 && log1p(-u) < z * z / 2 + d * (1 - v + log(v));
        Value scale = select(shape < 1, pow(1 - boost, 1 / shape), 1);
        return max(first_accepted(d * v * scale, accepted), least_normal(element_type()));
    });
    check_floating(shape, "gamma");
    Tensor shapes = shape.reshape({shape.numel(), 1}), out = empty(shapes.sizes(), type);
    Draw z = Draw::normal(type, generator), u = Draw::uniform(type, generator);
    Draw boost = Draw::uniform(type, generator);

    for (const Piece &piece : pieces(shape.numel(), (2 * kGammaAttempts + 1) * sizeof(double)))
        kernel(type, {piece.of(out)},
               {piece.of(shapes), z.rows(piece, kGammaAttempts), u.rows(piece, kGammaAttempts),
                boost.rows(piece, 1)},
               {}, 2);
    return out.view(shape.sizes());
}

static Tensor standard_gamma(const Tensor &self, Generator generator)
{
    return gamma(self, self.scalar_type(), generator);
}

static Tensor dirichlet(const Tensor &self, Generator generator)
{
    Tensor parts = gamma(self, at::kDouble, generator);
    ScalarType type = self.scalar_type();
    double below_one = 1 - (type == at::kDouble ? 0x1p-53 : type == at::kFloat ? 0x1p-24 : 0x1p-8);
    return parts.div_(parts.sum(-1, true)).clamp_(least_normal(type), below_one).to(type);
}

// Hoermann's transformed rejection from a rate of 10, and inversion below that.
static Tensor poisson(const Tensor &self, Generator generator)
{
    static constexpr int64_t kMasses = 48; // the counts that a rate below 10 can give
    static Kernel masses("poisson_masses", kFloats, [](Wide rate) {
        Value k = real(coordinate(-1));
        return select(k == 0, exp(-rate), exp(k * log(max(rate, DBL_MIN)) - rate - lgamma(k + 1)));
    });
    static Kernel inverse("poisson_inverse", kFloats,
                          [](Wide bound, Wide u) { return sum(bound <= u); });
    static Kernel kernel("poisson", kFloats, [](Wide given_rate, Wide u, Wide v, Wide small) {
        Value rate = max(given_rate, 10), b = 0.931 + 2.53 * sqrt(rate), a = 0.02483 * b - 0.059;
        Value edge = max(0.5 - abs(u - 0.5), 1e-12);
        Value k = floor((2 * a / edge + b) * (u - 0.5) + rate + 0.43);
        Value height = (1 - v) * (1.1239 + 1.1328 / (b - 3.4)) / (a / square(edge) + b);
        Value accepted = k >= 0 && log(height) <= k * log(rate) - rate - lgamma(max(k, 0) + 1);
        return first_accepted(select(given_rate < 10, small, k), accepted);
    });
    check_floating(self, "poisson");
    assert_on_device(self.ge(0));
    Tensor rates = self.reshape({self.numel(), 1}), out = empty(rates.sizes(), self.scalar_type());
    Draw w = Draw::uniform(at::kDouble, generator), u = Draw::uniform(at::kDouble, generator);
    Draw v = Draw::uniform(at::kDouble, generator);

    for (const Piece &piece :
         pieces(self.numel(), (kMasses + 2 * kPoissonAttempts + 2) * sizeof(double))) {
        Tensor rate = piece.of(rates), small = empty(rate.sizes(), at::kLong);
        Tensor table = empty({rate.size(0), kMasses}, at::kDouble);

        masses(at::kDouble, {table}, {rate});
        inverse(at::kDouble, {small}, {table.cumsum_(-1), w.rows(piece, 1)}, {}, 2);
        kernel(at::kDouble, {piece.of(out)},
               {rate, u.rows(piece, kPoissonAttempts), v.rows(piece, kPoissonAttempts), small}, {},
               2);
    }
    return out.view(self.sizes());
}

NPU_OPERATORS(m)
{
    m.add("randperm.generator_out", randperm_out);
    m.add("native_dropout", dropout);
    m.add("native_dropout_backward", scale_kept);
    m.add("rrelu_with_noise", rrelu, "out");
    m.add("rrelu_with_noise_", rrelu_in_place);
    m.add("_standard_gamma", standard_gamma);
    m.add("_sample_dirichlet", dirichlet);
    m.add("poisson", poisson);
}

} // namespace torch_npu::ops
