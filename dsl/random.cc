#include "weft/dsl/random.h"

#include <numbers>

#include "weft/dsl/math.h"

namespace weft::dsl {
namespace {

Tile high_word(const Tile& wide) { return (wide >> 32).to(u32); }

/// The top 24 bits, as a fraction.
Tile to_unit_interval(const Tile& bits) { return (bits >> 8).to(f32) * 0x1p-24F; }

}  // namespace

std::array<Tile, 4> random_bits(const Operand& seed, const Operand& counter) {
  constexpr int kRounds = 10;
  const Tile key = Tile(seed).to(i64);
  const Tile position = Tile(counter).to(i64);
  const Shape shape = (key + position).shape();
  Tile key_low = key.to(u32);
  Tile key_high = high_word(key);
  std::array words{position.to(u32).broadcast(shape), high_word(position).broadcast(shape), zeros(shape, u32),
                   zeros(shape, u32)};
  for (int round = 0; round < kRounds; ++round) {
    const Tile first = words[0].to(i64) * 0xD2511F53;
    const Tile second = words[2].to(i64) * 0xCD9E8D57;
    words = {high_word(second) ^ words[1] ^ key_low, second.to(u32), high_word(first) ^ words[3] ^ key_high,
             first.to(u32)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return words;
}

Tile random_uniform(const Operand& seed, const Operand& counter) {
  return to_unit_interval(random_bits(seed, counter)[0]);
}

Tile random_normal(const Operand& seed, const Operand& counter) {
  // Box and Muller's transform. `abs` absorbs a fast logarithm's error in sign next to 1.
  const std::array<Tile, 4> bits = random_bits(seed, counter);
  const Tile radius = sqrt(abs(2 * log(1 - to_unit_interval(bits[0]))));
  return radius * cos((to_unit_interval(bits[1]) - 0.5F) * (2 * std::numbers::pi));
}

}  // namespace weft::dsl
