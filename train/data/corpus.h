#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace weft::train {

/// The label of a token that has no target.
constexpr int32_t kIgnored = -100;

/// Documents of token ids, laid end to end in memory.
class Corpus {
 public:
  /// `labels` line up with `ids`, or are empty if they are the same.
  void add(std::span<const int32_t> ids, std::span<const int32_t> labels = {});

  [[nodiscard]] const std::vector<int32_t>& ids() const { return ids_; }
  [[nodiscard]] const std::vector<int32_t>& labels() const { return labels_.empty() ? ids_ : labels_; }
  /// Where each document ends.
  [[nodiscard]] const std::vector<int64_t>& ends() const { return ends_; }

 private:
  std::vector<int32_t> ids_;
  /// Empty until a document has labels of its own.
  std::vector<int32_t> labels_;
  std::vector<int64_t> ends_;
};

}  // namespace weft::train
