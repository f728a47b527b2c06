#include "weft/train/step_graph.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/attention/tile_lists.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/train/data/batch_rows.h"

namespace weft::train {
namespace {

/// What the passes add to.
std::vector<Tensor> sums_of(const StepTensors& step) {
  std::vector tensors{step.totals, step.loads.counts()};
  for (const AuxiliaryLoss& loss : step.auxiliary) tensors.push_back(loss.total);
  std::erase_if(tensors, [](const Tensor& tensor) { return !tensor.defined(); });
  return tensors;
}

/// All that they read.
std::vector<Tensor> inputs_of(const StepTensors& step) {
  std::vector<Tensor> tensors = sums_of(step);
  tensors.push_back(step.scale);
  for (const AuxiliaryLoss& loss : step.auxiliary) tensors.push_back(loss.scale);
  for (const auto& [ids, labels, rows, layout] : step.micro_batches)
    tensors.insert(tensors.end(),
                   {ids, labels, rows, layout.positions(), ops::TileLists::device_offsets(layout)});
  return tensors;
}

void copy_each(const std::vector<Tensor>& from, const std::vector<Tensor>& to) {
  for (size_t i = 0; i < from.size(); ++i) ops::copy(from[i], to[i]);
}

}  // namespace

std::optional<std::string> obstacle_to_a_graph(const distributed::ShardedBackbone& model,
                                               const TrainerOptions& options) {
  if (model.mesh().world().size() > 1) return "one rank";
  if (options.objective.forward) return "the default objective, cross entropy";
  if (model.backbone().has_indexer_loss()) return "a model with no indexer loss";
  return std::nullopt;
}

StepGraph::StepGraph(int64_t row_tokens, std::vector<nn::Parameter> parameters)
    : row_tokens_(row_tokens), parameters_(std::move(parameters)) {}

std::vector<MicroBatch> StepGraph::padded_micro_batches(const Batch& batch, int64_t rows_at_once,
                                                        Device device) {
  for (int64_t row = 0; row < batch.row_count(); ++row) {
    if (const int64_t tokens = batch.rows[row + 1] - batch.rows[row]; tokens > row_tokens_) {
      throw ValueError(absl::StrCat("Trainer: row ", row, " of the batch has ", tokens,
                                    " tokens, and graph_seq is ", row_tokens_));
    }
    // There is one more boundary than documents, which leaves room for the padding's.
    const int64_t boundaries = std::ranges::upper_bound(batch.documents, batch.rows[row + 1]) -
                               std::ranges::lower_bound(batch.documents, batch.rows[row]);
    documents_in_a_row_ = std::max(documents_in_a_row_, next_power_of_two(boundaries));
  }
  std::vector<MicroBatch> all;
  for (int64_t row = 0; row < batch.row_count(); row += rows_at_once)
    all.push_back(padded(batch, row, std::min(row + rows_at_once, batch.row_count()), device));
  return all;
}

MicroBatch StepGraph::padded(const Batch& batch, int64_t begin, int64_t end, Device device) const {
  const int64_t rows = end - begin;
  const int64_t tokens = rows * row_tokens_;
  Batch own = rows_of(batch, begin, end, 1);
  // The padding is one more row, of which the routers' statistics then know nothing.
  own.ids.resize(tokens, 0);
  own.labels.resize(tokens, kIgnored);
  own.rows.push_back(tokens);
  while (std::ssize(own.documents) <= rows * documents_in_a_row_)
    own.documents.push_back(std::min(own.documents.back() + row_tokens_, tokens));
  MicroBatch micro(own, 0, rows + 1, device);
  micro.rows = micro.rows.slice(0, 0, rows + 1);
  const Tensor offsets = Tensor::from_integers(own.documents, {std::ssize(own.documents)}, i32, device);
  micro.layout = ops::TileLists::layout_on_device(offsets, tokens, row_tokens_, micro.layout.positions());
  return micro;
}

StepTensors StepGraph::run(const std::function<StepTensors()>& prepare,
                           const std::function<void(StepTensors&)>& passes) {
  StepTensors step = prepare();
  const std::vector<Tensor> inputs = inputs_of(step);
  std::vector<Shape> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &Tensor::shape);
  if (std::exchange(last_shapes_, shapes) != shapes) {
    recording_.reset();
    passes(step);
    return step;
  }
  if (!recording_) {
    // The graph gets tensors of its own, since a step's results may be read after later steps.
    StepTensors own = prepare();
    const Graph graph(own.totals.device(), [&] { passes(own); });
    recording_ = {std::move(own), graph};
    for (const nn::Parameter& parameter : parameters_)
      recording_->gradients.push_back(parameter.gradient().take());
  }
  const auto& [recorded, graph, gradients] = *recording_;
  copy_each(inputs, inputs_of(recorded));
  graph.replay();
  copy_each(sums_of(recorded), sums_of(step));
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].defined()) parameters_[i].gradient().add(gradients[i]);
  }
  return step;
}

}  // namespace weft::train
