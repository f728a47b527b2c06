#include "weft/optim/list_rule.h"

#include <utility>

namespace weft::optim {

void ListRule::operator()(Update update, State& state) const {
  PendingUpdate only{std::move(update), &state};
  apply({&only, 1});
}

void apply_rule(const Rule& rule, std::span<PendingUpdate> updates) {
  if (const auto* together = rule.target<ListRule>()) return together->apply(updates);
  for (auto& [update, state] : updates) rule(std::move(update), *state);
}

}  // namespace weft::optim
