#include "weft/train/data/corpus.h"

#include <absl/strings/str_cat.h>

#include "weft/dsl/error.h"

namespace weft::train {

void Corpus::add(std::span<const int32_t> ids, std::span<const int32_t> labels) {
  if (!labels.empty() && labels.size() != ids.size()) {
    throw ShapeError(absl::StrCat("Corpus::add: got ", labels.size(), " labels for ", ids.size(), " ids"));
  }
  if (!labels.empty() || !labels_.empty()) {
    if (labels_.empty()) labels_ = ids_;
    if (labels.empty()) labels = ids;
    labels_.insert(labels_.end(), labels.begin(), labels.end());
  }
  ids_.insert(ids_.end(), ids.begin(), ids.end());
  ends_.push_back(std::ssize(ids_));
}

}  // namespace weft::train
