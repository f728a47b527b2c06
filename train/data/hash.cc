#include "weft/train/data/hash.h"

#include <algorithm>

#include "weft/nn/io/mapped_file.h"

namespace weft::train {
namespace {

uint64_t hash_samples(std::span<const std::byte> bytes, size_t budget, uint64_t seed) {
  constexpr size_t kSample = 16 << 10;
  if (bytes.size() <= std::max(budget, kSample)) return hash_of(bytes, seed);
  const size_t stride = bytes.size() / (budget / kSample + 1);
  for (size_t at = 0; at + kSample <= bytes.size(); at += stride)
    seed = hash_of(bytes.subspan(at, kSample), seed);
  return hash_of(bytes.last(kSample), seed + bytes.size());
}

}  // namespace

uint64_t sampled_hash(std::span<const std::byte> bytes, size_t budget, uint64_t seed) {
  nn::read_mapped(bytes, [&] { seed = hash_samples(bytes, budget, seed); });
  return seed;
}

}  // namespace weft::train
