#include "weft/jit/interpreter/interpreter.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/interpreter/audit_log.h"

namespace weft::jit {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;
using ir::Word;

/// A tile's elements in row-major order.
using Elements = std::vector<Word>;
using Position = std::array<int64_t, ir::kMaxTileRank>;

/// Calls `visit(number, position)` on each element of `shape`, in row-major order.
template <class Visit>
void for_each_position(const Shape& shape, const Visit& visit) {
  Position position{};
  const int64_t count = element_count(shape);
  for (int64_t number = 0; number < count; ++number) {
    visit(number, position);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis]) break;
      position[axis] = 0;
    }
  }
}

/// The row-major number of `position`, which wraps around each extent.
int64_t number_of(const Position& position, const Shape& shape) {
  int64_t number = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    number = number * shape[axis] + (position[axis] & (shape[axis] - 1));
  }
  return number;
}

class Interpreter {
 public:
  Interpreter(const ir::Kernel& kernel, std::span<const Argument> arguments, AuditLog& log)
      : kernel_(kernel), arguments_(arguments), values_(kernel.types.size()), log_(log) {}

  void run(const ir::Region& region) {
    for (const Op& op : region.ops) {
      run(op);
      if (op.implicit && log_.wanted()) audit_assignment(op);
    }
  }

 private:
  void run(const Op& op) {
    if (ir::is_elementwise(op.kind)) return elementwise(op);
    if (ir::is_rearrangement(op.kind)) return rearrange(op);
    switch (op.kind) {
      case OpKind::constant: return set(op.result(), op.attributes[0]);
      case OpKind::argument: return set(op.result(), arguments_[op.attribute(0)].scalar);
      case OpKind::size: return set(op.result(), arguments_[op.attribute(0)].sizes[op.attribute(1)]);
      case OpKind::iota: return iota(op);
      case OpKind::dot: return dot(op);
      case OpKind::lookup: return lookup(op);
      case OpKind::histogram: return histogram(op);
      case OpKind::reduce:
      case OpKind::scan: return combine(op);
      case OpKind::load:
      case OpKind::store:
      case OpKind::atomic: return access(op);
      case OpKind::reserve: return reserve(op);
      case OpKind::parallel: return parallel(op);
      case OpKind::for_loop: return for_loop(op);
      case OpKind::while_loop: return while_loop(op);
      case OpKind::branch: return branch(op);
      default: throw InternalError("interpreter: the kernel was split for a GPU");
    }
  }

  void audit_assignment(const Op& op) {
    const Elements& before = values_[op.operands[0]];
    const Elements& after = values_[op.result()];
    if (op.kind == OpKind::broadcast) return log_.add_assigned(op, std::ssize(after));
    const DType from = kernel_.type(op.operands[0]).dtype;
    const DType to = kernel_.type(op.result()).dtype;
    for (size_t i = 0; op.kind == OpKind::cast && i < after.size(); ++i) {
      const bool is_nan = is_float(from) && std::isnan(ir::to_float(before[i]));
      if (!is_nan && ir::evaluate(OpKind::cast, to, from, after[i]) != before[i]) log_.add_assigned(op, 1);
    }
  }

  /// A reduction keeps the last prefix of each line, a scan all of them.
  void combine(const Op& op) {
    const ir::Region& combiner = op.regions[0];
    const size_t count = op.operands.size();
    const int axis = op.attribute(0);
    for (const Value result : op.results) resized(result);
    for_each_position(shape(op.operands[0]), [&](int64_t number, Position position) {
      const int64_t here = number_of(position, shape(op.result()));
      if (position[axis]-- == 0) {
        for (size_t i = 0; i < count; ++i) values_[op.results[i]][here] = values_[op.operands[i]][number];
        return;
      }
      const int64_t previous = number_of(position, shape(op.result()));
      for (size_t i = 0; i < count; ++i) {
        set(combiner.parameters[i], values_[op.results[i]][previous]);
        set(combiner.parameters[count + i], values_[op.operands[i]][number]);
      }
      run(combiner);
      for (size_t i = 0; i < count; ++i) values_[op.results[i]][here] = scalar(combiner.yields[i]);
    });
  }

  void parallel(const Op& op) {
    const int64_t count = scalar(op.operands[0]);
    if (count > scalar(op.operands[1])) {
      throw ValueError(absl::StrCat(kernel_.name, ": the parallel loop has ", count,
                                    " instances, over its bound of ", scalar(op.operands[1])));
    }
    for (int64_t instance = 0; instance < count; ++instance) {
      set(op.regions[0].parameters[0], instance);
      run(op.regions[0]);
    }
  }

  void for_loop(const Op& op) {
    const ir::Region& body = op.regions[0];
    const auto carried = std::span(body.parameters).subspan(1);
    copy(std::span(op.operands).subspan(2), carried);
    const int64_t end = scalar(op.operands[1]);
    for (int64_t counter = scalar(op.operands[0]); counter < end; counter += op.attributes[0]) {
      set(body.parameters[0], counter);
      run(body);
      copy(body.yields, carried);
    }
    copy(carried, op.results);
  }

  void while_loop(const Op& op) {
    const ir::Region& body = op.regions[0];
    copy(std::span(op.operands).subspan(1), body.parameters);
    for (bool again = scalar(op.operands[0]) != 0; again;) {
      const int64_t changes = memory_changes_;
      run(body);
      again = scalar(body.yields[0]) != 0;
      const auto elements = [&](Value value) -> const Elements& { return values_[value]; };
      if (again && changes == memory_changes_ &&
          std::ranges::equal(carried(body.yields, op), body.parameters, {}, elements, elements)) {
        throw ValueError(place_of(op) +
                         ": repeat_while: an iteration changed nothing, so the loop would never end; it "
                         "cannot wait for another instance");
      }
      copy(std::span(body.yields).subspan(1), body.parameters);
    }
    copy(body.parameters, op.results);
  }

  void branch(const Op& op) {
    const ir::Region& taken = op.regions[scalar(op.operands[0]) != 0 ? 0 : 1];
    run(taken);
    copy(taken.yields, op.results);
  }

  void iota(const Op& op) {
    Elements& result = resized(op.result());
    std::iota(result.begin(), result.end(), 0);
  }

  void elementwise(const Op& op) {
    const auto operand = [&](size_t i) -> const Elements& {
      return values_[op.operands[std::min(i, op.operands.size() - 1)]];
    };
    const Elements& a = operand(0);
    const Elements& b = operand(1);
    const Elements& c = operand(2);
    const DType from = kernel_.type(op.operands.back()).dtype;
    const DType to = kernel_.type(op.result()).dtype;
    Elements& result = resized(op.result());
    for (size_t i = 0; i < result.size(); ++i) result[i] = ir::evaluate(op.kind, from, to, a[i], b[i], c[i]);
  }

  void rearrange(const Op& op) {
    const Shape& from = shape(op.operands[0]);
    Elements& result = resized(op.result());
    for_each_position(shape(op.result()), [&](int64_t number, const Position& position) {
      Position source = position;
      Value operand = op.operands[0];
      if (op.kind == OpKind::transpose) {
        for (size_t axis = 0; axis < from.size(); ++axis) source[op.attribute(axis)] = position[axis];
      } else if (op.kind == OpKind::slice) {
        source[op.attribute(0)] += op.attributes[1];
      } else if (op.kind == OpKind::concat) {
        operand = op.operands[position[op.attribute(0)] / from[op.attribute(0)]];
      }
      result[number] = values_[operand][op.kind == OpKind::reshape ? number : number_of(source, from)];
    });
  }

  void dot(const Op& op) {
    if (kernel_.type(op.result()).dtype == f32) return dot(op, ir::to_float, ir::to_word);
    dot(
        op, [](Word word) { return static_cast<uint32_t>(word); },
        [](uint32_t sum) { return static_cast<int32_t>(sum); });
  }

  template <class Decode, class Encode>
  void dot(const Op& op, const Decode& decode, const Encode& encode) {
    const auto numbers = [&](size_t operand) {
      const Elements& words = values_[op.operands[operand]];
      std::vector<decltype(decode(0))> values(words.size());
      std::ranges::transform(words, values.begin(), decode);
      return values;
    };
    const auto a = numbers(0);
    const auto b = numbers(1);
    auto c = numbers(2);
    const int64_t depth = shape(op.operands[0])[1];
    const Shape& extents = shape(op.result());
    for (int64_t m = 0; m < extents[0]; ++m) {
      for (int64_t k = 0; k < depth; ++k) {
        const auto factor = a[m * depth + k];
        for (int64_t n = 0; n < extents[1]; ++n) c[m * extents[1] + n] += factor * b[k * extents[1] + n];
      }
    }
    std::ranges::transform(c, resized(op.result()).begin(), encode);
  }

  void lookup(const Op& op) {
    const Elements& table = values_[op.operands[0]];
    std::ranges::transform(values_[op.operands[1]], resized(op.result()).begin(),
                           [&](Word index) { return table[static_cast<size_t>(index) % table.size()]; });
  }

  void histogram(const Op& op) {
    Elements& counts = resized(op.result());
    std::ranges::fill(counts, 0);
    for (const Word value : values_[op.operands[0]]) {
      if (value >= 0 && value < std::ssize(counts)) ++counts[value];
    }
  }

  /// Null if the element lies outside the view.
  [[nodiscard]] std::byte* address(const Op& op, const Position& position) const {
    const Argument& view = arguments_[op.access.parameter];
    int64_t offset = 0;
    for (size_t d = 0; d < op.access.dimensions.size(); ++d) {
      const ir::Access::Dimension& dimension = op.access.dimensions[d];
      int64_t index = values_[op.index(d)][number_of(position, shape(op.index(d)))];
      if (dimension.kind == ir::Access::Kind::span) index += position[dimension.axis];
      if (index < 0 || index >= scalar(op.window_size(d))) return nullptr;
      offset += (scalar(op.window_begin(d)) + index) * view.strides[d];
    }
    return static_cast<std::byte*>(view.data) + offset * size_of(kernel_.parameter(op).dtype);
  }

  void access(const Op& op) {
    const DType dtype = kernel_.parameter(op).dtype;
    const Elements& instance = values_[kernel_.parallel_loop().regions[0].parameters[0]];
    const int64_t running = instance.empty() ? -1 : instance.front();
    Elements& tile = resized(op.accessed());
    if (op.orders(ir::kAcquire)) log_.acquire(running);
    for_each_position(shape(op.accessed()), [&](int64_t number, const Position& position) {
      std::byte* element = address(op, position);
      if (log_.wanted()) log_.add(op, running, element);
      const Word outside = op.kind == OpKind::load ? scalar(op.operands[0]) : 0;
      const Word old = element == nullptr ? outside : ir::read_element(element, dtype);
      if (!op.results.empty()) tile[number] = old;
      if (op.kind == OpKind::load || element == nullptr) return;
      Word word = values_[op.operands[0]][number];
      if (op.kind == OpKind::atomic) {
        const bool compares = op.update() == ir::Update::compare_exchange;
        word = ir::updated(op.update(), dtype, old, word, compares ? values_[op.operands.back()][number] : 0);
      }
      ir::write_element(element, dtype, word);
      memory_changes_ += word != old ? 1 : 0;
    });
    if (op.orders(ir::kRelease) && log_.wanted()) log_.release(running);
  }

  void reserve(const Op& op) {
    int64_t& used = *static_cast<int64_t*>(arguments_[kernel_.log_parameter()].data);
    set(op.result(), std::exchange(used, used + op.attributes[0]));
  }

  /// Reads all before it writes any, since carried values may swap.
  void copy(std::span<const Value> from, std::span<const Value> to) {
    std::vector<Elements> copies;
    copies.reserve(from.size());
    for (const Value value : from) copies.push_back(values_[value]);
    for (size_t i = 0; i < to.size(); ++i) values_[to[i]] = std::move(copies[i]);
  }

  [[nodiscard]] const Shape& shape(Value value) const { return kernel_.type(value).shape; }
  [[nodiscard]] Word scalar(Value value) const { return values_[value].front(); }
  void set(Value value, Word word) { values_[value].assign(1, word); }

  Elements& resized(Value value) {
    values_[value].resize(kernel_.type(value).elements());
    return values_[value];
  }

  const ir::Kernel& kernel_;
  std::span<const Argument> arguments_;
  std::vector<Elements> values_;
  AuditLog& log_;
  /// The writes so far that gave an element another value.
  int64_t memory_changes_ = 0;
};

}  // namespace

void interpret(const ir::Kernel& kernel, std::span<const Argument> arguments) {
  AuditLog log(kernel);
  Interpreter(kernel, arguments, log).run(kernel.body);
  if (log.wanted()) log.report();
}

}  // namespace weft::jit
