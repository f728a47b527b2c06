#include "weft/dsl/view_variables.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "weft/dsl/tracer.h"

namespace weft::dsl {

size_t ViewVariables::declare() {
  states_.push_back({++contents_});
  return states_.size() - 1;
}

void ViewVariables::assign(size_t to, size_t from) { state(to) = read(from); }
void ViewVariables::change(size_t variable) { state(variable).content = ++contents_; }

void ViewVariables::use(size_t variable, Location location) {
  if (const std::optional<Location>& region = read(variable).lost_in) {
    fail(location, absl::StrCat("this view was assigned in the loop or branch at line ", region->line(),
                                ", which cannot pass a view on; use it in there, or assign its indices to "
                                "variables and select or slice afterwards"));
  }
}

void ViewVariables::open(ir::OpKind kind, Location location) {
  regions_.push_back({kind, location, states_});
}
void ViewVariables::open_else() { leave(); }

void ViewVariables::close() {
  leave();
  const Region& region = regions_.back();
  const bool repeats = region.kind == ir::OpKind::for_loop || region.kind == ir::OpKind::while_loop;
  if (repeats &&
      std::ranges::any_of(region.read, [&](size_t view) { return region.changed.contains(view); })) {
    fail(region.location,
         "a view is used and then assigned in this loop, whose iterations cannot pass a view on; select or "
         "slice the outer view by the loop's counter or by a variable instead");
  }
  regions_.pop_back();
}

ViewVariables::State& ViewVariables::state(size_t variable) {
  if (variable >= states_.size()) fail({}, "a view of another launch is used");
  return states_[variable];
}

const ViewVariables::State& ViewVariables::read(size_t variable) {
  const State& now = state(variable);
  for (Region& region : regions_) {
    if (variable < region.at_entry.size() && region.at_entry[variable].content == now.content)
      region.read.insert(variable);
  }
  return now;
}

void ViewVariables::leave() {
  Region& region = regions_.back();
  for (size_t variable = 0; variable < region.at_entry.size(); ++variable) {
    if (states_[variable].content != region.at_entry[variable].content) region.changed.insert(variable);
  }
  for (const size_t variable : region.changed) states_[variable] = {++contents_, region.location};
}

}  // namespace weft::dsl
