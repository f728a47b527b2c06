#include "weft/train/document_losses.h"

#include <algorithm>
#include <bit>

#include "weft/train/evaluation_rows.h"
#include "weft/train/objective.h"

namespace weft::train {

std::vector<Evaluation> evaluate_documents(const distributed::ShardedBackbone& model, const PackedRows& rows,
                                           int64_t micro_batch) {
  const distributed::Communicator& data = model.mesh().data();
  const int64_t count = rows.corpus().document_count();
  std::vector<double> sums(count);
  std::vector<int64_t> targets(count);
  for (const std::vector<int64_t>& own : evaluation_rows(data, rows.size(), micro_batch)) {
    const Batch batch = rows.batch(own);
    const std::vector<float> log_probs =
        target_log_probs(model, MicroBatch(batch, 0, std::ssize(own), model.device())).to_floats();
    for (size_t piece = 0; const int64_t document : rows.document_numbers(own)) {
      for (int64_t token = batch.documents[piece]; token < batch.documents[piece + 1]; ++token) {
        sums[document] -= log_probs[token];
        targets[document] += batch.labels[token] == kIgnored ? 0 : 1;
      }
      ++piece;
    }
  }

  std::vector<int64_t> bits(count);
  std::ranges::transform(sums, bits.begin(), [](double sum) { return std::bit_cast<int64_t>(sum); });
  const std::vector<int64_t> all_bits = data.all_gather(bits, "the documents' losses");
  const std::vector<int64_t> all_targets = data.all_gather(targets, "the documents' targets");
  std::vector<Evaluation> documents(count);
  for (size_t at = 0; at < all_bits.size(); ++at) {
    documents[at % count].loss += std::bit_cast<double>(all_bits[at]);
    documents[at % count].targets += all_targets[at];
  }
  for (Evaluation& document : documents)
    document.loss /= static_cast<double>(std::max<int64_t>(document.targets, 1));
  return documents;
}

}  // namespace weft::train
