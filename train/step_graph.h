// The forward and backward passes of a small step take the host longer to launch than a GPU to run, so they
// are replayed as one graph.
//
// A graph needs the same shapes in every step. So each micro-batch is padded to full rows, with documents
// that have no targets and belong to no row, and its documents' offsets are a tensor of fixed length. The
// padding depends on the batch alone, so a step gives the same bits whether it is run or replayed.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weft/jit/runtime/graph.h"
#include "weft/train/step_tensors.h"

namespace weft::train {

/// What a graph needs and this training lacks, such as "one rank".
std::optional<std::string> obstacle_to_a_graph(const distributed::ShardedBackbone& model,
                                               const TrainerOptions& options);

class StepGraph {
 public:
  StepGraph(int64_t row_tokens, std::vector<nn::Parameter> parameters);

  /// Throws a ValueError if a row has more than `row_tokens`.
  std::vector<MicroBatch> padded_micro_batches(const Batch& batch, int64_t rows_at_once, Device device);

  /// Gives a step from `prepare` what `passes` would add to it, and the parameters their gradients. The
  /// second step in a row with the same shapes is recorded.
  StepTensors run(const std::function<StepTensors()>& prepare,
                  const std::function<void(StepTensors&)>& passes);

 private:
  struct Recording {
    StepTensors step;
    Graph graph;
    /// For each parameter.
    std::vector<Tensor> gradients;
  };

  [[nodiscard]] MicroBatch padded(const Batch& batch, int64_t begin, int64_t end, Device device) const;

  int64_t row_tokens_;
  std::vector<nn::Parameter> parameters_;
  /// It only grows. Room that a batch leaves free holds empty documents, which change no result.
  int64_t documents_in_a_row_ = 16;
  std::vector<Shape> last_shapes_;
  std::optional<Recording> recording_;
};

}  // namespace weft::train
