#include "weft/jit/runtime/launch_bound.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <map>

#include "weft/dsl/error.h"

namespace weft::jit {

using ir::OpKind;

LaunchBound::LaunchBound(const ir::Kernel& kernel) {
  const std::vector<const ir::Op*> definitions = ir::definitions(kernel);
  const ir::Op& loop = kernel.parallel_loop();
  place_ = ir::place_of(loop);
  std::map<ir::Value, int64_t> step_of;
  const std::function<int64_t(ir::Value)> add = [&](ir::Value value) {
    if (step_of.contains(value)) return step_of[value];
    const ir::Op& op = *definitions[value];
    if (op.kind == OpKind::iota || !(ir::is_source(op.kind) || ir::is_elementwise(op.kind))) {
      throw TraceError(place_ +
                       ": the bound of a parallel loop may depend only on sizes and scalar arguments");
    }
    Step step{op.kind,
              kernel.type(op.operands.empty() ? value : op.operands.back()).dtype,
              kernel.type(value).dtype,
              {}};
    std::ranges::copy(op.attributes, step.inputs.begin());
    std::ranges::transform(op.operands, step.inputs.begin(), add);
    steps_.push_back(step);
    return step_of[value] = std::ssize(steps_) - 1;
  };
  add(loop.operands[1]);
}

int64_t LaunchBound::evaluate(std::span<const Argument> arguments) const {
  thread_local std::vector<ir::Word> words;
  words.resize(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    const auto& [kind, operand_type, result_type, in] = steps_[i];
    switch (kind) {
      case OpKind::constant: words[i] = in[0]; break;
      case OpKind::argument: words[i] = arguments[in[0]].scalar; break;
      case OpKind::size: words[i] = arguments[in[0]].sizes[in[1]]; break;
      default:
        words[i] = ir::evaluate(kind, operand_type, result_type, words[in[0]], words[in[1]], words[in[2]]);
    }
    if (kind == OpKind::mul && result_type == i32 && words[i] != words[in[0]] * words[in[1]]) {
      throw ValueError(absl::StrCat(place_, ": the bound of the parallel loop has the product ", words[in[0]],
                                    " * ", words[in[1]],
                                    ", which needs to be below 2^31: give each instance more work"));
    }
  }
  return words.back();
}

}  // namespace weft::jit
