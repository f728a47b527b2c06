// Multi-head latent attention (MLA), from the DeepSeek-V2 paper. Each head's keys and values are projected
// from one latent of C channels for each token. A key also has R rotated channels, which all heads share.
#pragma once

#include <cstdint>
#include <functional>

#include "weft/nn/autograd/variable.h"
#include "weft/ops/attention/packed_layout.h"
#include "weft/ops/rope/rope.h"

namespace weft::nn {

struct LatentHeads {
  int64_t count = 0;
  /// The channels of a key that are not rotated (N), those that are (R), and those of a value (V).
  int64_t plain_size = 0;
  int64_t rotated_size = 0;
  int64_t value_size = 0;
  /// The factor on q·k.
  float scale = 0;

  [[nodiscard]] int64_t key_size() const { return plain_size + rotated_size; }
};

/// [T,heads·V], for q [T,heads·(N+R)], `keys_values` [T,heads·(N+V)] and `shared_key` [T,R]. RoPE
/// acts on adjacent pairs of channels.
Variable latent_attention(const Variable& q, const Variable& keys_values, const Variable& shared_key,
                          const LatentHeads& heads, const ops::Rotation& rotation,
                          const ops::PackedLayout& layout);

/// The same result with no gradient, from latents that are not expanded. `expansion` [heads·(N+V),C] moves to
/// the queries and to the output instead. `attend` takes queries [T,heads,C+R] to sums of latents
/// [T,heads,C].
Tensor absorbed_attention(const Tensor& q, const Tensor& expansion, const LatentHeads& heads,
                          const ops::Rotation& rotation, const std::function<Tensor(const Tensor&)>& attend);

}  // namespace weft::nn
