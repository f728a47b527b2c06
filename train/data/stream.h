#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "weft/train/data/block.h"
#include "weft/train/data/corpus.h"

namespace weft::train {

/// A corpus that is too large to encode before training starts, as windows of a few hundred blocks that are
/// encoded when they are needed.
class CorpusStream {
 public:
  /// Null if any of `files` is a pipe or holds ids, or if their content is small. That is below `least_bytes`
  /// for files whose blocks can be shuffled, and below four times as much for others.
  static std::unique_ptr<CorpusStream> open(std::span<const nn::Path> files,
                                            std::shared_ptr<const DocumentEncoder> encoder,
                                            int64_t least_bytes, int64_t block_bytes);

  CorpusStream(BlockSource source, int64_t blocks) : source_(std::move(source)), blocks_(blocks) {}

  /// For any `key`, the windows of the pass hold the corpus once. The key decides what lies in which.
  void start_pass(uint64_t key) { pass_ = source_.start(key); }
  /// Nothing after the pass's last. What is faulty is left out, unless `on_fault` throws.
  std::optional<Corpus> next_window(const std::function<void(const std::string&)>& on_fault);

  /// About how many there are in a pass, and at least 1.
  [[nodiscard]] double windows() const;
  [[nodiscard]] uint64_t fingerprint() const { return source_.fingerprint; }

 private:
  BlockSource source_;
  /// An estimate.
  int64_t blocks_;
  BlockPass pass_;
};

}  // namespace weft::train
