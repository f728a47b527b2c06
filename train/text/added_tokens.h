#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::train {

struct AddedToken {
  /// For a token that takes its id from the vocabulary, or else the next that is free.
  static constexpr int32_t kNoId = -1;

  int32_t id = 0;
  std::string content;
  /// Whether it counts only between characters that are no part of a word.
  bool single_word = false;
  /// Whether it swallows the white space before it, and after it.
  bool strips_left = false;
  bool strips_right = false;
  bool is_special = false;
  /// Whether it is looked for after the text has been normalized.
  bool is_normalized = false;
};

/// Tokens that are found in the text before it is split into words: of those that start first, the longest.
class AddedTokens {
 public:
  void add(const AddedToken& token);

  /// Appends the tokens in `text` to `ids`. Each stretch between them goes to `between` in its turn.
  void encode(std::string_view text, std::vector<int32_t>& ids,
              const std::function<void(std::string_view)>& between) const;

 private:
  /// Of a trie.
  struct Node {
    /// The byte that leads to each child.
    std::string bytes;
    std::vector<size_t> children;
    /// The one that ends here, in `tokens_`.
    int token = -1;
  };

  [[nodiscard]] const AddedToken* longest_at(std::string_view text) const;

  std::vector<AddedToken> tokens_;
  std::vector<Node> nodes_{1};
};

}  // namespace weft::train
