// The function is traced as any other code is. Its operations are then visited from the last to the first,
// and each one that has a gradient records its operands' shares of it. Nothing is saved or recomputed for
// that: the forward values are SSA values of the same region, and dead-code removal drops those that neither
// the kernel nor a derivative reads.
#include "weft/dsl/gradient.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <numbers>
#include <optional>
#include <ranges>
#include <set>
#include <vector>

#include "weft/dsl/builder.h"
#include "weft/dsl/functions.h"
#include "weft/dsl/math.h"
#include "weft/dsl/printer.h"

namespace weft::dsl {
namespace {

/// The gradient of a broadcast's source.
Tile sum_to_shape(const Tile& gradient, const Shape& shape) {
  if (shape.empty()) return sum(gradient);
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (shape[axis] != gradient.extent(axis)) return sum_to_shape(sum(gradient, axis), shape);
  }
  return gradient;
}

/// The gradient of a slice's source, which has `extent` positions on the axis.
Tile pad_with_zeros(const Tile& gradient, int axis, int64_t start, int64_t extent) {
  const int64_t own = gradient.extent(axis);
  if (own == extent) return gradient;
  const Tile nothing = zeros(gradient.shape());
  const bool comes_first = start / own % 2 == 0;
  return pad_with_zeros(comes_first ? concat(gradient, nothing, axis) : concat(nothing, gradient, axis), axis,
                        start, extent);
}

Shape inverse_permutation(const Shape& axes) {
  Shape inverse(axes.size());
  for (int64_t i = 0; i < std::ssize(axes); ++i) inverse[axes[i]] = i;
  return inverse;
}

/// The one operation that a reduction's combiner applies to its two arguments, if that is all it does.
std::optional<ir::OpKind> simple_combiner(const ir::Op& reduction) {
  const ir::Region& body = reduction.regions[0];
  if (body.ops.size() != 1 || body.yields != body.ops[0].results ||
      !std::ranges::is_permutation(body.ops[0].operands, body.parameters))
    return std::nullopt;
  return body.ops[0].kind;
}

class ReversePass {
 public:
  /// `ops` are all that the function recorded.
  ReversePass(const Builder& build, std::vector<ir::Op> ops, const ir::Values& inputs)
      : build_(build), ops_(std::move(ops)), active_(inputs.begin(), inputs.end()) {
    for (const ir::Op& op : ops_) {
      need_no_write(op);
      for (const ir::Region& region : op.regions) ir::walk(region, need_no_write);
      for (const ir::Value result : op.results) definitions_[result] = &op;
      if (std::ranges::none_of(values_read(op), [&](ir::Value value) { return active_.contains(value); }))
        continue;
      // Its integers could come back as floats, whose gradient would be lost without a word.
      if (op.kind == ir::OpKind::bitcast) refuse(op, "bitcast");
      for (const ir::Value result : op.results) {
        if (is_float(build_.type(result).dtype)) active_.insert(result);
      }
    }
  }

  void run(ir::Value output, const Tile& dy) {
    give(output, dy);
    for (const ir::Op& op : std::views::reverse(ops_)) {
      const auto reached =
          std::ranges::find_if(op.results, [&](ir::Value result) { return gradients_.contains(result); });
      if (reached != op.results.end()) propagate(op, gradient(*reached));
    }
  }

  [[nodiscard]] Tile gradient(ir::Value value) const {
    const auto found = gradients_.find(value);
    return found == gradients_.end() ? zeros(build_.type(value).shape) : found->second;
  }

 private:
  [[noreturn]] static void refuse(const ir::Op& op, const char* what) {
    fail(op.location, absl::StrCat("vjp: there is no derivative of ", what,
                                   "; use elementwise arithmetic, rearrangements, sum, max and min"));
  }

  static void need_no_write(const ir::Op& op) {
    if (ir::writes_memory(op.kind)) fail(op.location, "vjp: the function writes memory, needs to be pure");
  }

  void give(ir::Value value, const Tile& share) {
    if (!active_.contains(value)) return;
    if (const auto [sum, is_first] = gradients_.try_emplace(value, share); !is_first) sum->second += share;
  }

  /// Gives `dy` to `first` where `chosen` holds, and elsewhere to `second`.
  void route(const Tile& chosen, const Tile& dy, ir::Value first, ir::Value second) {
    give(first, where(chosen, dy, 0.0F));
    give(second, where(chosen, 0.0F, dy));
  }

  /// Adds the operands' shares of `dy`, the gradient of the operation's result.
  void propagate(const ir::Op& op, const Tile& dy) {
    using enum ir::OpKind;
    const ir::Values& operands = op.operands;
    const ir::Value first = operands.front();
    const ir::Value last = operands.back();
    const Tile x = build_.tile(first);
    const Tile y = build_.tile(op.result());
    const auto give_both = [&](const Tile& to_first, const Tile& to_last) {
      give(first, to_first);
      give(last, to_last);
    };
    switch (op.kind) {
      case neg: return give(first, -dy);
      case abs: return give(first, where(x > 0, dy, where(x < 0, -dy, 0.0F)));
      case sqrt: return give(first, 0.5F * dy / y);
      case rsqrt: return give(first, -0.5F * dy * y * y * y);
      case reciprocal:
        // Far below zero, the chain rule would multiply a sigmoid's 0 by its infinite exponential.
        if (const auto input = sigmoid_input(op)) return give(*input, dy * (y - y * y));
        return give(first, -dy * y * y);
      case exp: return give(first, dy * y);
      case exp2: return give(first, dy * y * std::numbers::ln2);
      case log2: return give(first, dy * std::numbers::log2e / x);
      case sin: return give(first, dy * dsl::cos(x));
      case cos: return give(first, -dy * dsl::sin(x));
      case tanh: return give(first, dy * (1 - y * y));
      case erf: return give(first, dy * (2 * std::numbers::inv_sqrtpi) * dsl::exp(-x * x));
      case log1p: return give(first, dy / (1 + x));
      case expm1: return give(first, dy * dsl::exp(x));
      case pow: {
        // Where the result is constant, the formulas would multiply 0 by an infinity.
        const Tile exponent = build_.tile(last);
        return give_both(where(exponent == 0, 0.0F, dy * exponent * dsl::pow(x, exponent - 1)),
                         where((x == 0) & (exponent >= 0), 0.0F, dy * y * log(x)));
      }
      case fma: give(operands[1], dy * x); return give_both(dy * build_.tile(operands[1]), dy);
      case add: return give_both(dy, dy);
      case sub: return give_both(dy, -dy);
      case mul: return give_both(dy * build_.tile(last), dy * x);
      case div: {
        const Tile quotient = dy / build_.tile(last);
        return give_both(quotient, -quotient * y);
      }
      case min:
      case max: return route(y == x, dy, first, last);
      case select: return route(x, dy, operands[1], last);
      case cast: return give(first, dy);

      case broadcast: return give(first, sum_to_shape(dy, x.shape()));
      case reshape: return give(first, dy.reshape(x.shape()));
      case transpose: return give(first, dy.permuted(inverse_permutation(op.attributes)));
      case slice:
        return give(first, pad_with_zeros(dy, op.attribute(0), op.attribute(1), x.extent(op.attribute(0))));
      case concat: {
        const int axis = op.attribute(0);
        const int64_t half = x.extent(axis);
        return give_both(dy.slice(axis, 0, half), dy.slice(axis, half, half));
      }
      case reduce: {
        const std::optional<ir::OpKind> combiner = simple_combiner(op);
        if (combiner == add) return give(first, dy.broadcast(x.shape()));
        if (combiner != min && combiner != max) refuse(op, "a reduction with its own combiner");
        return give(first, where(x == y, dy / sum(x == y, op.attribute(0)), 0.0F));
      }

      case dot: refuse(op, "dot");
      case lookup: refuse(op, "a lookup in a table that depends on an input");
      case load: refuse(op, "a load whose fill value depends on an input");
      case scan: refuse(op, "a scan");
      case parallel:
      case for_loop:
      case while_loop:
      case branch: refuse(op, "a loop or a branch");

      // Step functions, and operations that have no float result or no float operand.
      case floor:
      case round:
      case histogram:
      case constant:
      case argument:
      case size:
      case iota:
      case rem:
      case bit_and:
      case bit_or:
      case bit_xor:
      case shl:
      case shr:
      case eq:
      case ne:
      case lt:
      case le:
      case bitcast:
      case store:
      case atomic:
      case reserve:
      case send:
      case receive:
      case fetch: return;
    }
  }

  [[nodiscard]] const ir::Op* defined_by(ir::Value value, ir::OpKind kind) const {
    const auto found = definitions_.find(value);
    return found != definitions_.end() && found->second->kind == kind ? found->second : nullptr;
  }

  /// The x of `value` = x `kind` `number`, if that is how it was computed.
  [[nodiscard]] std::optional<ir::Value> left_operand(ir::Value value, ir::OpKind kind, float number) const {
    const ir::Op* op = defined_by(value, kind);
    if (op == nullptr) return std::nullopt;
    ir::Value right = op->operands[1];
    for (const ir::OpKind spread : {ir::OpKind::broadcast, ir::OpKind::reshape}) {
      if (const ir::Op* source = defined_by(right, spread)) right = source->operands[0];
    }
    const ir::Op* constant = defined_by(right, ir::OpKind::constant);
    if (constant == nullptr || constant->attributes[0] != ir::to_word(number)) return std::nullopt;
    return op->operands[0];
  }

  /// The x of a reciprocal that ends `sigmoid(x)`, which is recorded as 1 / (exp2(x · −log2 e) + 1).
  [[nodiscard]] std::optional<ir::Value> sigmoid_input(const ir::Op& reciprocal) const {
    const std::optional<ir::Value> power = left_operand(reciprocal.operands[0], ir::OpKind::add, 1);
    const ir::Op* exponential = power ? defined_by(*power, ir::OpKind::exp2) : nullptr;
    if (exponential == nullptr) return std::nullopt;
    return left_operand(exponential->operands[0], ir::OpKind::mul, -std::numbers::log2e_v<float>);
  }

  Builder build_;
  std::vector<ir::Op> ops_;
  std::map<ir::Value, const ir::Op*> definitions_;
  /// The floats that depend on an input.
  std::set<ir::Value> active_;
  std::map<ir::Value, Tile> gradients_;
};

}  // namespace

Tiles vjp(const TileFunction& function, const Operand& dy, const Tiles& inputs) {
  const Builder build("vjp", dy.location());
  ir::Values values;
  Tiles arguments;
  for (const Tile& input : inputs) {
    const ir::Value given = build.value({input, build.location()});
    const ir::Type type = build.type(given);
    if (!is_float(type.dtype))
      build.refuse(absl::StrCat("input ", values.size(), " is ", to_string(type), ", needs to be a float"));
    // A new value tells an input from another that is the same tile, and from a captured copy of it.
    values.push_back(build.emit(ir::OpKind::cast, {given}, type));
    arguments.push_back(build.tile(values.back()));
  }

  const auto before = std::ssize(build.tracer().ops());
  const ir::Value output = build.value({function(arguments), build.location()});
  const ir::Type result = build.type(output);
  if (!is_float(result.dtype))
    build.refuse(absl::StrCat("the function gives ", to_string(result), ", needs to give a float"));
  const std::vector<ir::Op>& recorded = build.tracer().ops();
  ReversePass pass(build, {recorded.begin() + before, recorded.end()}, values);
  pass.run(output, build.tile(build.value(dy, {f32, result.shape})));

  Tiles gradients;
  for (const ir::Value value : values) gradients.push_back(pass.gradient(value));
  return gradients;
}

}  // namespace weft::dsl
