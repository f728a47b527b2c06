#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace weft::train {

/// The label of a token that has no target.
constexpr int32_t kIgnored = -100;

struct CorpusPart;

/// Where a document lies in a corpus.
struct DocumentSpan {
  int64_t index = 0;
  int64_t begin = 0;
  int64_t end = 0;
  /// Whether it is a whole file of text or of raw ids, and not a record.
  bool is_running_text = false;
};

/// Documents of token ids laid end to end, in memory or in mapped files. A copy shares them.
class Corpus {
 public:
  /// Appends one document. `labels` line up with `ids`, or are empty if they are the same. A document whose
  /// labels leave nothing to predict is left out.
  void add(std::span<const int32_t> ids, std::span<const int32_t> labels = {});
  /// Appends all documents of another, which the two then share.
  void append(const Corpus& other);

  [[nodiscard]] int64_t document_count() const { return first_documents_.back(); }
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
  /// The documents that hold any of those tokens.
  [[nodiscard]] std::vector<DocumentSpan> documents(int64_t begin = 0, int64_t end = INT64_MAX) const;

 private:
  friend void add_part(Corpus& corpus, CorpusPart part);

  void append_part(std::shared_ptr<const CorpusPart> part, int64_t documents);
  /// Calls `visit(part, its number, begin, end)`, the last two within the part.
  void for_each_part(int64_t begin, int64_t end, const auto& visit) const;

  std::vector<std::shared_ptr<const CorpusPart>> parts_;
  std::vector<int64_t> starts_{0};
  std::vector<int64_t> first_documents_{0};
  bool has_labels_ = false;
  uint64_t fingerprint_ = 0;
};

}  // namespace weft::train
