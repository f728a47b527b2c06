// Hashes that are the same on every machine, for fingerprints and shuffling.
#pragma once

#include <xxhash.h>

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

/// Of the count of `bytes` and about `budget` of them, in evenly spaced samples. They may be mapped.
uint64_t sampled_hash(std::span<const std::byte> bytes, size_t budget, uint64_t seed);

}  // namespace weft::train
