#include "weft/nn/models/weight_table.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::nn {

WeightTable::WeightTable(std::vector<Weight> weights) : sorted_(std::move(weights)) {
  std::ranges::sort(sorted_, {}, &Weight::name);
}

const Weight& WeightTable::covering(const std::string& name, const Tensor& out, int64_t offset) const {
  const auto found = std::ranges::lower_bound(sorted_, name, {}, &Weight::name);
  if (found == sorted_.end() || found->name != name)
    throw ValueError("the model has no weight named " + name);
  if (offset < 0 || offset + out.elements() > element_count(found->shape)) {
    throw ShapeError(absl::StrCat(name, " has shape ", to_string(found->shape), ", so it has no ",
                                  out.elements(), " elements from ", offset, " on"));
  }
  return *found;
}

}  // namespace weft::nn
