#include "weft/ops/optimizer/launch_groups.h"

#include <utility>

#include "weft/jit/runtime/packed_lists.h"

namespace weft::ops {

void LaunchGroups::add(std::initializer_list<const Tensor*> listed,
                       std::initializer_list<const Tensor*> shared) {
  std::vector<Trait> traits;
  for (const Tensor* tensor : listed) {
    // One odd size would otherwise keep a whole list from moving in vectors.
    traits.push_back(tensor->defined()
                         ? Trait{&tensor->device().info(), tensor->dtype(), jit::fills_vectors(*tensor)}
                         : Trait{});
  }
  for (const Tensor* tensor : shared)
    traits.push_back(tensor->defined() ? Trait{tensor->data(), tensor->dtype(), true} : Trait{});
  const auto [entry, is_new] = numbers_.try_emplace(std::move(traits), groups_.size());
  if (is_new) groups_.emplace_back();
  groups_[entry->second].push_back(count_++);
}

}  // namespace weft::ops
