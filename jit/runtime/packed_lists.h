// Turns the lists among a launch's arguments into the three parameters that dsl/list.h describes.
#pragma once

#include <deque>
#include <span>
#include <string>

#include "weft/jit/runtime/call.h"

namespace weft::jit {

/// Whether a tensor starts and ends on a vector's boundary. A kernel moves a list's elements in vectors only
/// if this holds for all its tensors.
bool fills_vectors(const Tensor& tensor);

class PackedLists {
 public:
  /// Checks the lists, uploads their tables together, and fills in their slots, which then refer to this
  /// object.
  explicit PackedLists(std::span<Call::Slot> slots);

 private:
  std::deque<Tensor> tensors_;
};

/// Throws a ValueError if a tensor of a list overlaps another argument, or another tensor of any list, and
/// one of the two is written.
void check_list_overlaps(std::span<const Call::Slot> slots, const std::string& kernel);

}  // namespace weft::jit
