#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace weft::train {

/// The label of a token that has no target.
constexpr int32_t kIgnored = -100;

/// Documents of token ids, laid end to end in memory.
struct Documents {
  std::vector<int32_t> ids;
  /// Of the last tokens. Those before them are their own labels.
  std::vector<int32_t> labels;
  /// Where each document ends.
  std::vector<int64_t> ends;

  /// `own_labels` line up with `own_ids`, or are empty if they are the same. A document whose labels leave
  /// nothing to predict is left out.
  void add(std::span<const int32_t> own_ids, std::span<const int32_t> own_labels = {});
};

/// Documents laid end to end, in parts that lie in memory or in mapped files. A copy shares them.
class Corpus {
 public:
  /// The arrays of `Documents`, wherever they lie.
  struct Part {
    std::shared_ptr<const void> owner;
    /// Little-endian, of 2 or 4 bytes each.
    std::span<const std::byte> ids;
    int id_bytes = 4;
    std::span<const int32_t> labels;
    /// In order. The last document ends with the ids, whether that is listed or not.
    std::span<const int64_t> ends;
    uint64_t fingerprint = 0;
    /// An id or a label from `vocabulary` up is an error when it is read, which names `file`.
    int64_t vocabulary = INT32_MAX;
    std::string file;
  };

  /// One document, as for `Documents::add`.
  void add(std::span<const int32_t> ids, std::span<const int32_t> labels = {});
  void add_documents(Documents documents);
  void add_part(Part part);

  [[nodiscard]] int64_t tokens() const { return starts_.back(); }
  /// Whether any label may differ from its id.
  [[nodiscard]] bool has_labels() const { return has_labels_; }
  /// A hash of the content.
  [[nodiscard]] uint64_t fingerprint() const { return fingerprint_; }

  /// Of the tokens [begin, end), as far as there are any.
  [[nodiscard]] std::vector<int32_t> ids(int64_t begin = 0, int64_t end = INT64_MAX) const;
  [[nodiscard]] std::vector<int32_t> labels(int64_t begin = 0, int64_t end = INT64_MAX) const;
  /// Where the first of the documents that hold those tokens begins, and then where each ends.
  [[nodiscard]] std::vector<int64_t> boundaries(int64_t begin = 0, int64_t end = INT64_MAX) const;

 private:
  /// Calls `visit(part, its start, begin, end)`, the last two within the part.
  void for_each_part(int64_t begin, int64_t end, const auto& visit) const;

  std::vector<Part> parts_;
  std::vector<int64_t> starts_{0};
  bool has_labels_ = false;
  uint64_t fingerprint_ = 0;
};

}  // namespace weft::train
