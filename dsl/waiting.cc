#include "weft/dsl/waiting.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace weft::dsl {
namespace {

using ir::OpKind;

/// The views whose content may differ after each iteration of a loop with this body.
std::set<int> views_moved_on(const ir::Region& body) {
  std::set<ir::Value> varying(body.parameters.begin(), body.parameters.end());
  std::set<ir::Value> zeros;
  const auto varies = [&](ir::Value value) { return varying.contains(value); };
  std::set<int> views;
  ir::walk(body, [&](const ir::Op& op) {
    const bool spreads = op.kind == OpKind::broadcast || op.kind == OpKind::reshape;
    if ((op.kind == OpKind::constant && op.attributes[0] == 0) || (spreads && zeros.contains(op.operands[0])))
      zeros.insert(op.result());
    const bool operands_vary = std::ranges::any_of(op.operands, varies);
    if (operands_vary || !ir::is_pointwise(op.kind)) varying.insert(op.results.begin(), op.results.end());
    for (const ir::Region& region : op.regions)
      varying.insert(region.parameters.begin(), region.parameters.end());
    if (!op.writes_view()) return;
    // Any other update that gives the old element is a poll, if it is repeated with the same operands.
    const auto accumulates = [&] {
      return (op.update() == ir::Update::add || op.update() == ir::Update::bit_xor) &&
             !zeros.contains(op.operands[0]);
    };
    if (op.results.empty() || operands_vary || accumulates()) views.insert(op.access.parameter);
  });
  return views;
}

}  // namespace

bool waits_for_another_instance(const ir::Kernel& kernel, const ir::Op& loop) {
  const ir::Region& body = loop.regions[0];
  std::set<ir::Value> needed{body.yields[0]};
  const auto is_needed = [&](ir::Value value) { return needed.contains(value); };
  for (const ir::Op& op : std::views::reverse(body.ops)) {
    if (std::ranges::any_of(op.results, is_needed)) needed.merge(values_read(op));
  }
  std::set<int> polled;
  ir::walk(body, [&](const ir::Op& op) {
    if (op.access.parameter >= 0 && std::ranges::any_of(op.results, is_needed) &&
        kernel.parameter(op).kind == ir::Parameter::Kind::in_out)
      polled.insert(op.access.parameter);
  });
  const std::set<int> moved_on = views_moved_on(body);
  return !polled.empty() && std::ranges::none_of(body.parameters, is_needed) &&
         std::ranges::none_of(polled, [&](int parameter) { return moved_on.contains(parameter); });
}

}  // namespace weft::dsl
