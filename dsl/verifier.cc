#include "weft/dsl/verifier.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <span>

#include "weft/dsl/error.h"
#include "weft/dsl/printer.h"

namespace weft::ir {
namespace {

using Span = std::span<const Value>;

/// What is wrong with operands of `dtype`, or null.
const char* domain_problem(Domain domain, DType dtype) {
  if (domain == Domain::any || (domain == Domain::bits && dtype == boolean)) return nullptr;
  if (size_of(dtype) < 4) return "arithmetic on a narrow type";
  if (domain == Domain::floats) return dtype == f32 ? nullptr : "needs f32";
  return domain == Domain::numbers || is_integer(dtype) ? nullptr : "needs integers";
}

bool repeats_to(const Shape& from, const Shape& to) {
  return std::ranges::equal(from, to, [](int64_t has, int64_t wants) { return has == wants || has == 1; });
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(&kernel), state_(kernel.types.size(), State::undefined) {}

  void run() {
    need(!kernel_->body.ops.empty() && kernel_->parallel_loop().kind == OpKind::parallel, "no parallel loop");
    check(kernel_->body);
  }

 private:
  enum class State : uint8_t { undefined, visible, ended };

  void need(bool holds, const char* problem) const {
    if (holds) return;
    throw InternalError(absl::StrCat("invalid IR in ", kernel_->name, ": ",
                                     op_ == nullptr ? "" : to_string(op_->kind) + ": ", problem));
  }

  [[nodiscard]] const Type& type(Value value) const { return kernel_->type(value); }
  [[nodiscard]] const Type& operand(size_t i) const { return type(op_->operands[i]); }
  [[nodiscard]] const Type& result() const { return type(op_->result()); }

  [[nodiscard]] bool same_types(Span a, Span b) const {
    return std::ranges::equal(a, b, [&](Value x, Value y) { return type(x) == type(y); });
  }

  void counts(size_t operands, size_t results, size_t attributes) const {
    need(op_->operands.size() == operands && op_->results.size() == results &&
             op_->attributes.size() == attributes,
         "wrong number of operands, results or attributes");
  }

  void define(Span values) {
    for (const Value value : values) {
      need(value >= 0 && value < std::ssize(state_) && state_[value] == State::undefined,
           "a value is defined twice");
      need(type(value).rank() <= kMaxTileRank, "too many axes");
      for (const uint64_t extent : type(value).shape)
        need(std::has_single_bit(extent), "an extent is no power of two");
      state_[value] = State::visible;
    }
  }

  void use(Span values) const {
    for (const Value value : values) {
      need(value >= 0 && value < std::ssize(state_) && state_[value] == State::visible,
           "a value is out of scope");
    }
  }

  void check(const Region& region) {
    define(region.parameters);
    for (const Op& op : region.ops) {
      op_ = &op;
      use(op.operands);
      in_parallel_loop_ = in_parallel_loop_ || op.kind == OpKind::parallel;
      for (const Region& nested : op.regions) check(nested);
      op_ = &op;
      define(op.results);
      check_types();
    }
    use(region.yields);
    for (const Value value : region.parameters) state_[value] = State::ended;
    for (const Op& op : region.ops) {
      for (const Value value : op.results) state_[value] = State::ended;
    }
  }

  void check_types() const {
    const OpKind kind = op_->kind;
    switch (info(kind).category) {
      case Category::source: return check_source();
      case Category::elementwise: return check_elementwise();
      case Category::rearrangement: return check_rearrangement();
      case Category::collective:
        if (kind == OpKind::histogram) return check_histogram();
        return kind == OpKind::dot ? check_dot() : check_lookup();
      case Category::combination: return check_combiner();
      case Category::memory: return check_memory();
      case Category::control_flow: return check_control_flow();
    }
  }

  void check_lookup() const {
    counts(2, 1, 0);
    need(operand(0).rank() == 1 && operand(1).dtype == i32 &&
             result() == Type{operand(0).dtype, operand(1).shape},
         "wrong types");
  }

  void check_histogram() const {
    counts(1, 1, 0);
    for (const Type* tile : {&operand(0), &result()})
      need(tile->dtype == i32 && tile->rank() == 1, "wrong types");
  }

  void check_source() const {
    const OpKind kind = op_->kind;
    if (kind == OpKind::iota) {
      counts(0, 1, 0);
      return need(result().dtype == i32 && result().rank() == 1, "wrong type");
    }
    counts(0, 1, kind == OpKind::size ? 2 : 1);
    need(result().rank() == 0, "not a scalar");
    if (kind == OpKind::constant) return;
    need(static_cast<size_t>(op_->attributes[0]) < kernel_->parameters.size(), "no such parameter");
    const Parameter& parameter = kernel_->parameters[op_->attributes[0]];
    need(kind == OpKind::size
             ? op_->attributes[1] < parameter.rank && result().dtype == kernel_->index_type
             : parameter.kind == Parameter::Kind::scalar && result().dtype == parameter.dtype,
         "does not match its parameter");
  }

  void check_elementwise() const {
    const OpKind kind = op_->kind;
    const size_t arity = info(kind).arity;
    counts(arity, 1, 0);
    for (const Value value : op_->operands) need(type(value).shape == result().shape, "shapes differ");
    const DType from = operand(0).dtype;
    if (kind == OpKind::cast) return;
    if (kind == OpKind::bitcast) {
      return need(size_of(from) == size_of(result().dtype) || (from == u32 && is_half(result().dtype)),
                  "sizes differ");
    }
    if (kind == OpKind::select) {
      return need(from == boolean && operand(1) == result() && operand(2) == result(), "wrong types");
    }
    need(operand(arity - 1).dtype == from && result().dtype == (is_comparison(kind) ? boolean : from),
         "types differ");
    const char* problem = domain_problem(info(kind).domain, from);
    need(problem == nullptr || (has_half_form(kind) && from == f16), problem);
  }

  void check_rearrangement() const {
    need(op_->operands.size() == info(op_->kind).arity && op_->results.size() == 1, "wrong arity");
    need(operand(0).dtype == result().dtype, "types differ");
    const Shape& from = operand(0).shape;
    const Shape& to = result().shape;
    if (op_->kind == OpKind::broadcast) return need(from.empty() || repeats_to(from, to), "wrong shape");
    if (op_->kind == OpKind::reshape) return need(element_count(from) == element_count(to), "wrong shape");
    Shape expected = from;
    if (op_->kind == OpKind::transpose) {
      counts(1, 1, from.size());
      std::ranges::transform(op_->attributes, expected.begin(), [&](int64_t axis) { return from.at(axis); });
    } else if (op_->kind == OpKind::concat) {
      counts(2, 1, 1);
      need(operand(0) == operand(1), "operands differ");
      expected.at(op_->attributes[0]) *= 2;
    } else {
      counts(1, 1, 2);
      const int64_t extent = expected.at(op_->attributes[0]) = to.at(op_->attributes[0]);
      need(op_->attributes[1] % extent == 0 && op_->attributes[1] + extent <= from[op_->attributes[0]],
           "wrong start");
    }
    need(to == expected, "wrong shape");
  }

  void check_dot() const {
    counts(3, 1, 1);
    const Type& a = operand(0);
    const Type& b = operand(1);
    const std::optional<DType> sum = dot_result(a.dtype, b.dtype);
    need(a.rank() == 2 && b.rank() == 2 && a.shape[1] == b.shape[0] && sum, "operands do not match");
    need(result() == Type{*sum, {a.shape[0], b.shape[1]}} && operand(2) == result(), "wrong accumulator");
  }

  void check_combiner() const {
    const size_t count = op_->operands.size();
    counts(count, count, 1);
    need(count > 0 && op_->regions.size() == 1 && op_->attributes[0] < operand(0).rank(), "malformed");
    const Region& region = op_->regions[0];
    need(region.parameters.size() == 2 * count && region.yields.size() == count, "the region does not match");
    Shape shape = operand(0).shape;
    if (op_->kind == OpKind::reduce) shape[op_->attributes[0]] = 1;
    for (size_t i = 0; i < count; ++i) {
      const Type scalar{operand(i).dtype};
      need(operand(i).shape == operand(0).shape && type(op_->results[i]) == Type{scalar.dtype, shape} &&
               type(region.parameters[i]) == scalar && type(region.parameters[count + i]) == scalar &&
               type(region.yields[i]) == scalar,
           "wrong types");
    }
    for (const Op& op : region.ops)
      need(op.kind == OpKind::constant || is_elementwise(op.kind), "not elementwise");
  }

  void check_memory() const {
    if (op_->kind == OpKind::receive) return counts(0, 1, 1);
    if (op_->kind == OpKind::fetch) {
      counts(1, 1, 0);
      return need(result() == operand(0), "wrong type");
    }
    if (op_->kind == OpKind::reserve) {
      counts(0, 1, 1);
      return need(result() == Type{i64} && !kernel_->messages.empty() && in_parallel_loop_, "malformed");
    }
    check_access();
  }

  void check_atomic() const {
    const bool compares = !op_->attributes.empty() && op_->update() == Update::compare_exchange;
    const bool fetches = !op_->results.empty();
    counts(1 + 3 * op_->access.dimensions.size() + (compares ? 1 : 0), fetches ? 1 : 0, 2);
    need(!compares || type(op_->operands.back()) == operand(0), "wrong expected elements");
    need(fetches ? result() == operand(0) && kernel_->parameter(*op_).kind == Parameter::Kind::in_out
                 : !op_->orders(),
         "wrong result");
  }

  void check_access() const {
    need(static_cast<size_t>(op_->access.parameter) < kernel_->parameters.size(), "no such parameter");
    const Parameter& parameter = kernel_->parameter(*op_);
    const bool reads = op_->kind == OpKind::load || op_->kind == OpKind::send;
    const auto& dimensions = op_->access.dimensions;
    if (op_->kind == OpKind::atomic) {
      check_atomic();
    } else {
      counts(1 + 3 * dimensions.size(), reads ? 1 : 0, op_->kind == OpKind::send ? 1 : 0);
    }
    need(std::ssize(dimensions) == parameter.rank, "wrong rank");
    need(parameter.kind == Parameter::Kind::in_out ||
             parameter.kind == (reads ? Parameter::Kind::in : Parameter::Kind::out),
         "the parameter does not allow it");
    need(in_parallel_loop_ || parameter.kind == Parameter::Kind::in, "outside the parallel loop");
    const Type& tile = type(op_->accessed());
    need(tile.dtype == parameter.dtype && (!reads || operand(0) == Type{tile.dtype}), "wrong element type");
    const Type index_scalar{kernel_->index_type};
    for (size_t d = 0; d < dimensions.size(); ++d) {
      const Type& index = type(op_->index(d));
      need(type(op_->window_begin(d)) == index_scalar && type(op_->window_size(d)) == index_scalar,
           "wrong window");
      need(dimensions[d].kind == Access::Kind::gather
               ? index.dtype == index_scalar.dtype && repeats_to(index.shape, tile.shape)
               : index == index_scalar,
           "wrong index");
      if (dimensions[d].kind == Access::Kind::span) {
        need(dimensions[d].axis >= 0 && dimensions[d].axis < tile.rank(), "no such axis");
      }
    }
  }

  void check_control_flow() const {
    const OpKind kind = op_->kind;
    need(op_->regions.size() == (kind == OpKind::branch ? 2U : 1U), "wrong number of regions");
    const Region& region = op_->regions.front();
    const Span operands = op_->operands;
    const Span results = op_->results;
    if (kind == OpKind::branch) {
      counts(1, results.size(), 0);
      return need(operand(0) == Type{boolean} && same_types(region.yields, results) &&
                      same_types(op_->regions[1].yields, results),
                  "wrong types");
    }
    if (kind == OpKind::while_loop) {
      counts(1 + results.size(), results.size(), 0);
      return need(operand(0) == Type{boolean} && same_types(operands.subspan(1), results) &&
                      same_types(region.parameters, results) && same_types(region.yields, operands),
                  "wrong types");
    }
    counts(2 + results.size(), results.size(), kind == OpKind::for_loop ? 2 : 0);
    need(kind == OpKind::for_loop ? op_->attributes[0] > 0
                                  : op_ == &kernel_->parallel_loop() && results.empty(),
         "malformed");
    need(operand(0) == operand(1) && operand(0).rank() == 0 && is_integer(operand(0).dtype) &&
             same_types(region.parameters, operands.subspan(1)) && same_types(operands.subspan(2), results) &&
             same_types(region.yields, results),
         "wrong types");
  }

  const Kernel* kernel_;
  std::vector<State> state_;
  const Op* op_ = nullptr;
  bool in_parallel_loop_ = false;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

}  // namespace weft::ir
