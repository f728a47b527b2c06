// Counter-based random numbers: Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as
// 1, 2, 3"). A value depends on its seed and counter alone, so not on tiles or devices.
#pragma once

#include <array>

#include "weft/dsl/tile.h"

namespace weft::dsl {

/// Four independent u32 for each element of `counter`. Seed and counter are integers of up to 64 bits.
std::array<Tile, 4> random_bits(const Operand& seed, const Operand& counter);
/// f32 in [0, 1).
Tile random_uniform(const Operand& seed, const Operand& counter);
/// Standard normal f32.
Tile random_normal(const Operand& seed, const Operand& counter);

}  // namespace weft::dsl
