// What a Corpus is made of.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/train/data/corpus.h"

namespace weft::train {

/// Whether a document has labels, and they leave it nothing to predict.
bool masks_all(std::span<const int32_t> labels);

/// Documents of token ids, laid end to end in memory.
struct Documents {
  std::vector<int32_t> ids;
  /// Of the last tokens. Those before them are their own labels.
  std::vector<int32_t> labels;
  /// Where each document ends.
  std::vector<int64_t> ends;
  /// Where those begin that are running text.
  std::vector<int64_t> running_texts;

  /// As `Corpus::add`.
  void add(std::span<const int32_t> own_ids, std::span<const int32_t> own_labels = {});
};

/// The arrays of `Documents`, wherever they lie.
struct CorpusPart {
  static CorpusPart holding(Documents documents);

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
  /// In order.
  std::vector<int64_t> running_texts;
};

/// Checks that the arrays fit each other, and reads no id.
void add_part(Corpus& corpus, CorpusPart part);

}  // namespace weft::train
