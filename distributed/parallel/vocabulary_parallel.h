// An embedding and a head whose rows are divided among ranks that see the same tokens. Rank r holds the r-th
// of equal parts, and the last ones end in padding if the ranks do not divide the vocabulary.
#pragma once

#include <cstdint>
#include <optional>

#include "weft/distributed/communicator.h"
#include "weft/nn/autograd/variable.h"
#include "weft/ops/loss/cross_entropy.h"

namespace weft::distributed {

/// These give every rank what the functions of nn/functions.h give for the whole table.
struct VocabularyParallel {
  [[nodiscard]] nn::Variable embedding(const nn::Variable& part, const Tensor& ids,
                                       std::optional<int64_t> padding = {}) const;
  /// In these two, no logit leaves its rank.
  [[nodiscard]] Tensor cross_entropy(const nn::Variable& hidden, const nn::Variable& part,
                                     const Tensor& labels, const Tensor& scale = {},
                                     const ops::CrossEntropyOptions& options = {}) const;
  [[nodiscard]] nn::Variable token_log_probs(const nn::Variable& hidden, const nn::Variable& part,
                                             const Tensor& targets,
                                             const ops::CrossEntropyOptions& options = {}) const;
  /// [T,V], without the padding.
  [[nodiscard]] nn::Variable logits(const nn::Variable& hidden, const nn::Variable& part) const;

  int64_t vocabulary = 0;
  Communicator group;
};

}  // namespace weft::distributed
