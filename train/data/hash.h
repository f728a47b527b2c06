// Hashes that are the same on every machine, for fingerprints and shuffling.
#pragma once

#include <xxhash.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace weft::train {

/// Of the bytes of a contiguous range.
uint64_t hash_of(const auto& values, uint64_t seed = 0) {
  const auto bytes = std::as_bytes(std::span(values));
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

/// What a fingerprint reads of data that is not read whole.
constexpr size_t kHashedBytes = 2 << 20;

/// Of the count of `bytes` and about `budget` of them, in evenly spaced samples.
inline uint64_t sampled_hash(std::span<const std::byte> bytes, size_t budget, uint64_t seed) {
  constexpr size_t kSample = 16 << 10;
  if (bytes.size() <= std::max(budget, kSample)) return hash_of(bytes, seed);
  const size_t stride = bytes.size() / (budget / kSample + 1);
  for (size_t at = 0; at + kSample <= bytes.size(); at += stride)
    seed = hash_of(bytes.subspan(at, kSample), seed);
  return hash_of(bytes.last(kSample), seed + bytes.size());
}

}  // namespace weft::train
