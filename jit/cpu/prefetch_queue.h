#pragma once

#include <cstdint>

#include "weft/jit/cpu/builder.h"

namespace weft::jit::cpu {

/// The addresses of cache lines that a thread will soon need. Micro-kernels prefetch them one at a
/// time between their multiplications, so that memory works while the processor is busy anyway.
class PrefetchQueue {
 public:
  static constexpr int64_t kLineBytes = 64;
  /// More lines would push each other out of a second-level cache.
  static constexpr int64_t kCapacity = 4096;
  static constexpr int64_t kBytes = (kCapacity + 1) * static_cast<int64_t>(sizeof(void*));

  /// Starts empty, in kBytes of `memory`.
  PrefetchQueue(Builder& b, Reg memory);

  void clear(Builder& b) const;
  /// Adds the lines of a row, if there is room.
  void push(Builder& b, const Reg& row, int64_t bytes) const;

  /// For `prefetch_one`: the address of the pointer to the first entry, and the end of the entries.
  [[nodiscard]] Reg front() const { return front_.pointer; }
  [[nodiscard]] Reg close(Builder& b) const;
  /// Takes the entry at `front`. An empty queue repeats a harmless one, which needs no branch.
  static void prefetch_one(Builder& b, const Builder::Variable& front, const Reg& end);

 private:
  Reg memory_;
  Builder::Variable front_;
  Builder::Variable end_;
};

}  // namespace weft::jit::cpu
