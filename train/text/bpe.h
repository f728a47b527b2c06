#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/nn/io/json.h"

namespace weft::train {

/// The `model` of a tokenizer.json: byte-pair encoding, of bytes or of characters.
class Bpe {
 public:
  static constexpr int64_t kMaxId = (1 << 22) - 1;

  Bpe(const nn::Json& model, bool is_byte_level);

  /// By id, as the file spells them. An id that has none has an empty one.
  [[nodiscard]] const std::vector<std::string>& tokens() const { return tokens_; }

  /// Appends the ids of `word`, which is valid UTF-8, in O(n log n). Threads may call it at once.
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  using Ids = absl::flat_hash_map<std::string, int32_t>;

  struct Merge {
    int32_t rank;
    int32_t id;
  };

  void read_merges(const nn::Json& merges, const Ids& spelled);
  [[nodiscard]] int32_t find(std::string_view text) const;
  void append_unmerged(std::string_view word, std::vector<int32_t>& ids) const;
  /// Of the ids from `first` on.
  void merge(std::vector<int32_t>& ids, size_t first) const;

  bool is_byte_level_;
  bool fuses_unknown_;
  std::vector<std::string> tokens_;
  /// By the text that they stand for.
  Ids ids_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  /// The tokens of single bytes, or those to fall back to. Here and below, -1 means none.
  std::array<int32_t, 256> byte_ids_{};
  int32_t unknown_ = -1;
  /// By id: whether a word with the token's text is known to merge into just that. Most words of a text do.
  mutable std::vector<std::atomic<bool>> is_whole_;
};

}  // namespace weft::train
