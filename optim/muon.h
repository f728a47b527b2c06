// Muon, by Keller Jordan and others: momentum, with each matrix's update made nearly orthogonal.
#pragma once

#include <cstdint>
#include <set>

#include "weft/optim/adam.h"  // IWYU pragma: export

namespace weft::optim {

/// The factor on the learning rate of a matrix [out, in].
enum class MuonScale : uint8_t {
  aspect,       ///< √max(1, out/in)
  match_adamw,  ///< 0.2·√max(out, in), for updates about as large as AdamW's at the same rate.
};

struct MuonOptions {
  float beta = 0.95F;
  bool nesterov = true;
  /// Whether the momentum is a moving average of the gradients, rather than their decaying sum.
  bool average = false;
  float weight_decay = 0;
  MuonScale scale = MuonScale::aspect;
  /// Whether a parameter [G, out, in], such as a layer's experts, counts as G matrices or is refused.
  bool stacks = false;
};

/// It takes matrices that are not empty, and anything else is a ShapeError. The Newton-Schulz iteration runs
/// in the parameter's dtype. Of a sharded matrix each rank keeps its own part of the momentum, and
/// orthogonalizes the whole; a stack that is divided only between its matrices needs no communication.
Rule muon(const MuonOptions& options = {});

/// Muon for the ids in `matrices`, and AdamW at `adamw_rate` times the learning rate for all others.
Rule muon_with_adamw(std::set<nn::ParameterId> matrices, const MuonOptions& muon_options = {},
                     const AdamOptions& adamw_options = {}, double adamw_rate = 0.015);

}  // namespace weft::optim
