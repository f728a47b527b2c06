// LoRA (Hu et al., "LoRA: low-rank adaptation of large language models").
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/nn/adaptation.h"
#include "weft/nn/functions/lora.h"
#include "weft/nn/module.h"
#include "weft/nn/placement.h"

namespace weft::nn {

/// The trainable update factor·B·A·dropout(x) of a projection, or of some consecutive outputs of one.
class Adapter : public Module {
 public:
  /// Where its outputs start among the projection's, as a fraction, which holds too if both are cut.
  struct Start {
    int64_t before = 0;
    int64_t of = 1;
  };

  /// `shape` is that of the weights which it updates: [N,K], or [E,N,K] for experts. Its parameters have
  /// no memory yet, and their dtype may differ from the projection's.
  Adapter(std::string name, const Shape& shape, Start start, const LoraOptions& options,
          const Placement& placement);
  void members(const Visitor& visit) override;

  /// Adds it to the adapters of one pass through a projection that has `outputs` outputs.
  void join(Loras& adapters, int64_t outputs) const;
  /// The first half of a dense update, factor·A·dropout(x), in the adapter's dtype.
  [[nodiscard]] Variable reduce(const Variable& x) const;

  /// Such as "q" or "down".
  std::string name;
  Parameter a;  ///< [r,K] or [E,r,K]
  Parameter b;  ///< [N,r] or [E,N,r]
  /// With dropout, a buffer i64 [1]. Backward advances it, so a recomputed layer draws the same mask.
  Parameter noise;

 private:
  /// The rate for the pass that is starting, which is 0 outside training.
  [[nodiscard]] float start_dropout() const;

  Start start_;
  LoraOptions options_;
};

/// `join` of each in turn.
Loras for_pass(const std::vector<Adapter>& adapters, int64_t outputs);

/// One for each of the weight's parts that the adaptation targets. They are divided among ranks as it is.
std::vector<Adapter> adapters_for(const Parameter& weight, const Adaptation& adaptation);

/// As "attention.q", or the part alone if the group is empty.
std::string lora_target(const std::string& group, const std::string& part);

/// Visits each under a name such as "q_adapter".
void visit_adapters(const Visitor& visit, std::vector<Adapter>& adapters);

}  // namespace weft::nn
