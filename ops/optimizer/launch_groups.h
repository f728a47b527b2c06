#pragma once

#include <cstddef>
#include <initializer_list>
#include <map>
#include <tuple>
#include <vector>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// Sorts an operator's items, such as parameters, into groups that one launch over lists can serve.
class LaunchGroups {
 public:
  /// Adds the next item. Each of `listed` will be a member of a list, and each of `shared` an argument that
  /// the whole group has in common. Any may be absent.
  void add(std::initializer_list<const Tensor*> listed, std::initializer_list<const Tensor*> shared = {});

  /// The items' numbers, with the groups in the order of their first items.
  [[nodiscard]] const std::vector<std::vector<size_t>>& groups() const { return groups_; }

 private:
  /// A tensor's device, dtype, and whether it fills whole vectors; or for a shared one, its address.
  using Trait = std::tuple<const void*, DType, bool>;

  std::map<std::vector<Trait>, size_t> numbers_;
  std::vector<std::vector<size_t>> groups_;
  size_t count_ = 0;
};

}  // namespace weft::ops
