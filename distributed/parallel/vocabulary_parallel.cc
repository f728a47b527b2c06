#include "weft/distributed/parallel/vocabulary_parallel.h"

#include "weft/distributed/regions.h"
#include "weft/distributed/scope.h"
#include "weft/jit/launch.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"
#include "weft/ops/check.h"
#include "weft/ops/loss/log_probs.h"

namespace weft::distributed {
namespace {

using nn::Variable;

void renumber_kernel(const dsl::In& ids, const dsl::Scalar& first, const dsl::Out& out) {
  constexpr int64_t kIds = 512;
  for (const dsl::Scalar at : dsl::tiles(ids.size(0), kIds)) out.store({at}, ids.load({at}, {kIds}) - first);
}

ops::VocabularyPart place_of(const Variable& part, const VocabularyParallel& tables) {
  const auto gather = [group = tables.group](const Tensor& own) {
    Tensor all = Tensor::empty({group.size(), own.size(0), own.size(1)}, own.dtype(), own.device());
    group.all_gather(own, all, "the logits' summaries");
    return all;
  };
  return {tables.group.rank() * part.value().size(0), tables.vocabulary, gather};
}

}  // namespace

Variable VocabularyParallel::embedding(const Variable& part, const Tensor& ids,
                                       std::optional<int64_t> padding) const {
  ops::Check("embedding").tensor("ids", ids, {ops::Check::kAny}, i32);
  const int64_t rows = part.value().size(0);
  const int64_t first = group.rank() * rows;
  // Other ranks' ids fall outside this part, and look up zeros.
  const Tensor own = Tensor::empty(ids.shape(), i32, ids.device());
  launch(renumber_kernel, ids, first, own);
  std::optional<int64_t> own_padding;
  if (padding && *padding >= first && *padding < first + rows) own_padding = *padding - first;
  return reduce_from(nn::embedding(part, own, own_padding), group);
}

Tensor VocabularyParallel::cross_entropy(const Variable& hidden, const Variable& part, const Tensor& labels,
                                         const Tensor& scale, const ops::CrossEntropyOptions& options) const {
  const Variable inside = copy_to(hidden, group);
  const bool tracked = nn::Tape::tracks(inside, part);
  const ops::CrossEntropyResult result =
      ops::head_part_cross_entropy(inside.value(), part.value(), place_of(part, *this), labels,
                                   tracked ? ops::Check("cross_entropy").number("scale", scale) : Tensor(),
                                   tracked ? part.gradient().destination() : ops::Destination{}, options);
  if (tracked) inside.gradient().add(result.dhidden);
  return result.loss_sum;
}

Variable VocabularyParallel::token_log_probs(const Variable& hidden, const Variable& part,
                                             const Tensor& targets,
                                             const ops::CrossEntropyOptions& options) const {
  const Variable inside = copy_to(hidden, group);
  const ops::VocabularyPart place = place_of(part, *this);
  const Tensor out = ops::head_log_probs(inside.value(), part.value(), targets, options, &place);
  if (!nn::Tape::tracks(inside, part)) return Variable(out);
  return record_collective(group, "the log-probabilities", out, [=](const Tensor& dout) {
    inside.gradient().add(ops::head_log_probs_backward(dout, inside.value(), part.value(), targets,
                                                       part.gradient().destination(), options, &place));
  });
}

Variable VocabularyParallel::logits(const Variable& hidden, const Variable& part) const {
  const Variable padded = gather_from(nn::linear(copy_to(hidden, group), part), 1, group);
  return nn::split_columns(padded, {vocabulary, padded.value().size(1) - vocabulary}).front();
}

}  // namespace weft::distributed
