#include "weft/jit/cuda/hide_scalars.h"

#include <algorithm>
#include <set>
#include <utility>

namespace weft::jit::cuda {
namespace {

using ir::Op;
using ir::OpKind;

bool is_product_loop(const Op& op) { return op.kind == OpKind::for_loop && ir::contains(op, OpKind::dot); }

bool is_pure_scalar(const ir::Kernel& kernel, const Op& op) {
  const bool reads_constant = op.kind == OpKind::load && kernel.parameter(op).kind == ir::Parameter::Kind::in;
  return (op.kind <= OpKind::bitcast || reads_constant) && kernel.type(op.result()).rank() == 0;
}

}  // namespace

ir::Kernel hide_scalar_work(ir::Kernel kernel) {
  std::vector<Op>& ops = kernel.body.ops.back().regions[0].ops;
  if (std::ranges::count_if(ops, is_product_loop) != 1) return kernel;
  const size_t loop = std::ranges::find_if(ops, is_product_loop) - ops.begin();

  enum Place : uint8_t { until_loop, hidden, epilogue };
  std::vector<Place> places(ops.size());
  std::set<ir::Value> needed_early;
  for (size_t i = loop + 1; i-- > 0;) {
    places[i] =
        is_pure_scalar(kernel, ops[i]) && !needed_early.contains(ops[i].result()) ? hidden : until_loop;
    if (places[i] == until_loop) needed_early.merge(ir::values_read(ops[i]));
  }
  std::set<ir::Value> known_late(ops[loop].results.begin(), ops[loop].results.end());
  for (size_t i = loop + 1; i < ops.size(); ++i) {
    const bool waits =
        std::ranges::any_of(ops[i].operands, [&](ir::Value value) { return known_late.contains(value); });
    places[i] = is_pure_scalar(kernel, ops[i]) && !waits ? hidden : epilogue;
    if (places[i] == epilogue) known_late.insert(ops[i].results.begin(), ops[i].results.end());
  }

  std::vector<Op> unsorted = std::exchange(ops, {});
  for (const Place place : {until_loop, hidden, epilogue}) {
    for (size_t i = 0; i < unsorted.size(); ++i) {
      if (places[i] == place) ops.push_back(std::move(unsorted[i]));
    }
  }
  return kernel;
}

}  // namespace weft::jit::cuda
