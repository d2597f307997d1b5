// SPDX-License-Identifier: MIT
// An array is a range of memory that held steps use, and no two overlap. Steps that share an array
// are in one chain. So chains do not depend on each other, and a chain's steps depend on each other
// only element by element.
#include "ops/chains.h"

#include <c10/core/DynamicCast.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>

#include <map>
#include <mutex>
#include <unordered_map>

#include "aten/Kernel.h"
#include "core/HeldWork.h"
#include "core/Interposer.h"
#include "ops/direct.h"

namespace torch_npu::ops
{
namespace
{

// A chain within these limits always fits in a program. An array may be both loaded and stored.
constexpr size_t kMaxArrays = NPU_PROGRAM_MAX_TENSORS / 2;
constexpr size_t kMaxSteps = 14;
constexpr size_t kMaxArguments = 4;

// These are short, and have no special form for some number that would round otherwise.
bool can_chain(const npu_formula *formula)
{
    static const auto formulas =
        c10::fmap(std::array{"add", "mul", "div", "lerp", "addcmul", "addcdiv", "sqrt", "rsqrt",
                             "reciprocal", "neg", "abs", "sign", "maximum", "minimum"},
                  npu_formula_find);

    return std::ranges::find(formulas, formula) != formulas.end();
}

// Where a step's argument comes from.
struct Source {
    enum Kind : uint8_t {
        kNone,
        kArray,
        kElement, // a scalar of the launch that was a 0-d CPU tensor
        kNumber,  // one that was not
        kOne,
        kMinusOne,
    };

    Kind kind;
    uint8_t index;
};

struct Step {
    const npu_formula *formula;
    std::array<Source, kMaxArguments> arguments;
    uint64_t result; // as wide as this, so that a step has no padding and can be part of a key
};

struct Array {
    char *data;
    const void *block;
    bool loaded, stored;
};

struct Chain {
    void append(const Chain &other);

    ScalarType type;
    int64_t length;
    c10::SmallVector<Array, kMaxArrays> arrays = {};
    c10::SmallVector<Step, kMaxSteps> steps = {};
    c10::SmallVector<npu_scalar, NPU_PROGRAM_MAX_SCALARS> scalars = {};
};

void Chain::append(const Chain &other)
{
    for (Step step : other.steps) {
        for (Source &source : step.arguments) {
            if (source.kind == Source::kArray)
                source.index += arrays.size();
            else if (source.kind == Source::kElement || source.kind == Source::kNumber)
                source.index += scalars.size();
        }
        step.result += arrays.size();
        steps.push_back(step);
    }
    arrays.append(other.arrays);
    scalars.append(other.scalars);
}

void build(npu_program *program, const Chain &chain)
{
    const npu_dtype type = engine_type(chain.type), wide = engine_type(math_type(chain.type));
    npu_value values[kMaxArrays] = {}, unrounded[kMaxArrays] = {};
    int inputs = 0, outputs = 0;

    const auto argument = [&](Source source) -> npu_formula_argument {
        if (source.kind == Source::kArray)
            return {values[source.index], NPU_FORMULA_TENSOR, type};
        if (source.kind == Source::kOne || source.kind == Source::kMinusOne)
            return {npu_program_int(program, source.kind == Source::kOne ? 1 : -1),
                    NPU_FORMULA_NUMBER, NPU_I64};
        return {npu_program_scalar(program, source.index, wide),
                source.kind == Source::kElement ? NPU_FORMULA_ELEMENT : NPU_FORMULA_NUMBER, wide};
    };
    for (size_t i = 0; i < chain.arrays.size(); i++)
        if (chain.arrays[i].loaded)
            values[i] = npu_program_input(program, inputs++, type);
    for (const Step &step : chain.steps) {
        npu_formula_argument arguments[kMaxArguments];
        const uint32_t count = npu_formula_parameter_count(step.formula);

        std::transform(step.arguments.begin(), step.arguments.begin() + count, arguments, argument);
        unrounded[step.result] =
            npu_program_formula(program, step.formula, type, arguments, count, 0);
        values[step.result] = npu_program_cast(program, unrounded[step.result], type);
    }
    for (size_t i = 0; i < chain.arrays.size(); i++)
        if (chain.arrays[i].stored)
            npu_program_output(program, outputs++, unrounded[i]);
}

struct Program {
    std::string name;
    std::unique_ptr<npu_program, void (*)(npu_program *)> handle;
};

// Programs are kept for good, as traces and fault messages keep their names.
const Program &program_of(const Chain &chain)
{
    static_assert(std::has_unique_object_representations_v<Step>);
    static std::mutex mutex;
    static auto &programs = *new std::unordered_map<std::string, Program>;
    std::string key{static_cast<char>(chain.type), static_cast<char>(chain.arrays.size())};

    for (const Array &array : chain.arrays)
        key += static_cast<char>(array.loaded + 2 * array.stored);
    key.append(reinterpret_cast<const char *>(chain.steps.data()), chain.steps.size_in_bytes());

    const std::lock_guard lock(mutex);
    if (const auto found = programs.find(key); found != programs.end())
        return found->second;

    std::string name = "fused";
    npu_program *created = nullptr;

    for (const Step &step : chain.steps)
        name = c10::str(name, "_", npu_formula_name(step.formula));
    check(npu_program_create(name.c_str(), &created));
    Program program{name, {created, npu_program_destroy}};
    build(created, chain);
    check(npu_program_finish(created));
    return programs.emplace(key, std::move(program)).first->second;
}

void launch_chain(npu_stream *stream, const Chain &chain)
{
    const npu_dtype type = engine_type(chain.type);
    c10::SmallVector<npu_tensor, kMaxArrays> inputs, outputs;

    for (const Array &array : chain.arrays) {
        npu_tensor tensor{};

        tensor.data = array.data;
        tensor.dtype = type;
        tensor.ndim = 1;
        tensor.shape[0] = chain.length;
        tensor.strides[0] = 1;
        if (array.loaded)
            inputs.push_back(tensor);
        if (array.stored)
            outputs.push_back(tensor);
    }
    if (outputs.empty())
        return;

    const Program &program = program_of(chain);
    const at_npu::native::OpScope scope(program.name.c_str(), at::kCPU);
    npu_program_args args = NPU_PROGRAM_ARGS_INIT;

    args.inputs = inputs.data();
    args.input_count = inputs.size();
    args.outputs = outputs.data();
    args.output_count = outputs.size();
    args.scalars = chain.scalars.data();
    args.scalar_count = chain.scalars.size();
    check(npu_program_launch(stream, program.handle.get(), &args));
}

using Operands = c10::ArrayRef<ChainOperand>;

bool is_plain_array(const TensorBase &tensor, ScalarType type, c10::Device device)
{
    // We hear only of the frees of the pool's own blocks.
    return tensor.scalar_type() == type && tensor.device() == device &&
           tensor.storage().data_ptr().get_deleter() ==
               c10_npu::NPUCachingAllocator::get()->raw_deleter();
}

char *data_of(const TensorBase &tensor)
{
    return static_cast<char *>(const_cast<void *>(tensor.const_data_ptr()));
}

Number host_number(const TensorIteratorBase &iter, int index)
{
    const ScalarType type = iter.dtype(index);

    return at::isFloatingType(type)
               ? Number(c10::fetch_and_cast<double>(type, iter.data_ptr(index)))
               : Number(c10::fetch_and_cast<int64_t>(type, iter.data_ptr(index)));
}

class Chains final : public c10_npu::HeldWork
{
public:
    bool hold(const npu_formula *formula, ScalarType type, Operands operands,
              c10::ArrayRef<npu_scalar> numbers);
    void launch() override;
    void before_free(void *block) noexcept override;

private:
    struct Place {
        Chain *chain;
        uint8_t index;
        const char *end;
    };

    using Places = std::array<Place *, kMaxArguments + 1>; // by operand; null for a host's number

    Chain *find_places(Operands operands, ScalarType type, Places &places);
    bool merge(Chain &into, Chain &other);

    npu_stream *stream_ = nullptr;
    std::vector<std::unique_ptr<Chain>> chains_;
    std::map<const char *, Place> places_;
    std::exception_ptr failure_; // of a launch that could not throw
};

bool Chains::merge(Chain &into, Chain &other)
{
    if (into.arrays.size() + other.arrays.size() > kMaxArrays ||
        into.steps.size() + other.steps.size() > kMaxSteps ||
        into.scalars.size() + other.scalars.size() > NPU_PROGRAM_MAX_SCALARS)
        return false;
    for (const Array &array : other.arrays) {
        // An array that was freed has no place, or another array has it now.
        if (!array.block)
            continue;
        Place &place = places_.at(array.data);
        place.chain = &into;
        place.index += into.arrays.size();
    }
    into.append(other);
    other = {other.type, other.length};
    return true;
}

// Gives each of the tensors a place, all in one chain. Null if that cannot be done.
Chain *Chains::find_places(Operands operands, ScalarType type, Places &places)
{
    const TensorBase &result = *operands[0].tensor;
    const int64_t length = result.numel();
    Chain *chain = nullptr;

    for (size_t i = 0; i < operands.size(); i++) {
        if (!operands[i].tensor)
            continue;
        if (!is_plain_array(*operands[i].tensor, type, result.device()))
            return nullptr;
        const auto found = places_.find(data_of(*operands[i].tensor));
        if (found == places_.end())
            continue;
        places[i] = &found->second;
        Chain *const own = places[i]->chain;
        if (own->type != type || own->length != length ||
            (chain && chain != own && !merge(*chain, *own)))
            return nullptr;
        chain = chain ? chain : own;
    }
    if (!chain)
        chain = chains_.emplace_back(new Chain{type, length}).get();

    for (size_t i = 0; i < operands.size(); i++) {
        if (places[i] || !operands[i].tensor)
            continue;
        const TensorBase &tensor = *operands[i].tensor;
        char *const data = data_of(tensor);
        const char *const end = data + length * tensor.element_size();
        auto at = places_.lower_bound(data);

        // It has a place already if it is given twice.
        if (at == places_.end() || at->first != data) {
            if ((at != places_.end() && at->first < end) ||
                (at != places_.begin() && std::prev(at)->second.end > data) ||
                chain->arrays.size() == kMaxArrays)
                return nullptr;
            at = places_.emplace_hint(at, data, Place{chain, uint8_t(chain->arrays.size()), end});
            chain->arrays.push_back({data, tensor.storage().data_ptr().get(), false, false});
        }
        places[i] = &at->second;
    }
    return chain;
}

bool Chains::hold(const npu_formula *formula, ScalarType type, Operands operands,
                  c10::ArrayRef<npu_scalar> numbers)
{
    const TensorBase *const result = operands[0].tensor;

    if (!can_chain(formula) || !is_common_float(type) || !result || !result->numel() ||
        !result->is_privateuseone() || c10_npu::is_operator_nested() ||
        c10_npu::NPUCachingAllocator::interposer)
        return false;

    npu_stream *const stream = c10_npu::peek_current_stream(result->device().index());
    const size_t scalars =
        numbers.size() + std::ranges::count(operands, nullptr, &ChainOperand::tensor);
    Places places{};

    if (chains_.empty())
        stream_ = stream;
    Chain *const chain = stream == stream_ ? find_places(operands, type, places) : nullptr;
    if (!chain || chain->steps.size() == kMaxSteps ||
        chain->scalars.size() + scalars > NPU_PROGRAM_MAX_SCALARS)
        return false;

    const auto scalar = [&](Source::Kind kind, npu_scalar value) {
        chain->scalars.push_back(value);
        return Source{kind, uint8_t(chain->scalars.size() - 1)};
    };
    Step step{formula, {}, places[0]->index};
    auto source = step.arguments.begin();

    for (size_t i = 1; i < operands.size(); i++, source++) {
        if (!places[i]) {
            *source = scalar(Source::kElement, operands[i].element);
            continue;
        }
        *source = {Source::kArray, places[i]->index};
        chain->arrays[source->index].loaded |= !chain->arrays[source->index].stored;
    }
    for (const npu_scalar &number : numbers) {
        const bool is_unit =
            number.dtype == NPU_I64 && (number.value.i64 == 1 || number.value.i64 == -1);

        *source++ = is_unit ? Source{number.value.i64 > 0 ? Source::kOne : Source::kMinusOne, 0}
                            : scalar(Source::kNumber, number);
    }
    chain->arrays[step.result].stored = true;
    chain->steps.push_back(step);
    return true;
}

void Chains::launch()
{
    places_.clear();
    for (const std::unique_ptr<Chain> &chain : std::exchange(chains_, {}))
        launch_chain(stream_, *chain);
    if (failure_)
        std::rethrow_exception(std::exchange(failure_, nullptr));
}

// A temporary that is freed before its chain is launched is never stored.
void Chains::before_free(void *block) noexcept
{
    for (auto at = places_.lower_bound(static_cast<char *>(block)); at != places_.end();) {
        Array &array = at->second.chain->arrays[at->second.index];

        if (array.block != block)
            return;
        if (array.loaded) {
            try {
                launch();
            } catch (...) {
                failure_ = std::current_exception();
            }
            return;
        }
        array = {};
        at = places_.erase(at);
    }
}

} // namespace

void run_in_chains(const std::function<void()> &body)
{
    if (c10_npu::held_work)
        return body();

    Chains chains;
    std::exception_ptr failure;

    c10_npu::held_work = &chains;
    try {
        body();
    } catch (...) {
        failure = std::current_exception();
    }
    c10_npu::held_work = nullptr;
    chains.launch();
    if (failure)
        std::rethrow_exception(failure);
}

bool hold_in_chain(const npu_formula *formula, ScalarType type, Operands operands,
                   c10::ArrayRef<npu_scalar> numbers)
{
    return c10_npu::held_work &&
           static_cast<Chains *>(c10_npu::held_work)->hold(formula, type, operands, numbers);
}

bool hold_in_chain(const npu_formula *formula, ScalarType type, const TensorIteratorBase &iter,
                   c10::ArrayRef<npu_scalar> numbers)
{
    if (!c10_npu::held_work || iter.ndim() > 1)
        return false;

    c10::SmallVector<ChainOperand, kMaxArguments + 1> operands;

    for (int i = 0; i < iter.ntensors(); i++) {
        const ScalarType own = iter.dtype(i);

        if (iter.device(i).is_cpu() && iter.is_cpu_scalar(i)) {
            if (own != type && own != at::kDouble && own != at::kFloat && own != at::kLong)
                return false;
            operands.push_back({nullptr, host_number(iter, i)});
        } else if (iter.numel() == 1 || iter.strides(i)[0] == iter.element_size(i)) {
            operands.push_back({&iter.tensor_base(i)});
        } else {
            return false;
        }
    }
    return hold_in_chain(formula, type, operands, numbers);
}

} // namespace torch_npu::ops
