// Where layers communicate if their weights are divided among ranks. `distributed/model_plan.cc` fills these
// in, so no layer mentions a rank. The defaults are those of a whole model.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "weft/nn/functions.h"
#include "weft/ops/moe/expert_pipeline.h"

namespace weft::nn {

/// The tensor-parallel region of a layer, in which a rank has only some of the heads or of the inner width.
struct Region {
  using Hook = std::function<Variable(const Variable&)>;

  /// For a value that every rank reads: an all-reduce of its gradient.
  Hook enter = std::identity();
  /// An all-reduce of the ranks' results.
  Hook leave = std::identity();
  /// An all-gather of the ranks' columns, for a step that needs them all.
  Hook gather = std::identity();
  /// Keeps this rank's columns again.
  Hook scatter = std::identity();
};

/// What reads the embedding and the head, of whose rows a rank may have only some.
struct VocabularyFunctions {
  std::function<decltype(nn::embedding)> embedding = nn::embedding;
  std::function<decltype(nn::cross_entropy)> cross_entropy = nn::cross_entropy;
  std::function<decltype(nn::token_log_probs)> token_log_probs = nn::token_log_probs;
  std::function<decltype(linear)> logits = linear;
};

/// Runs a rank's own experts, on tokens whose choices `plan` has sorted, as `nn::experts` does. It may be
/// called for several parts of the tokens.
using LocalExperts =
    std::function<Variable(const Variable& x, const ops::DispatchPlan& plan, const Variable& weights,
                           const std::shared_ptr<ops::DeferredWork>& deferred)>;
/// Takes the tokens to the ranks that hold their experts, and brings the sums back.
using ExpertExchange = std::function<Variable(const Variable& x, const Routed& routed, int64_t experts,
                                              const LocalExperts& local)>;

struct ParallelHooks {
  Region region;
  VocabularyFunctions vocabulary;
  /// Empty without expert parallelism.
  ExpertExchange exchange;
};

}  // namespace weft::nn
