#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/cpu/target.h"
#include "weft/jit/runtime/kernel_report.h"

namespace weft::jit::cpu {

/// Gives the next of `count` instances that the calling thread should run, or -1.
using NextInstance = int64_t (*)(void* worker, int64_t count);

/// A compiled kernel, which each thread calls once in a launch. `words` holds each scalar argument,
/// and each view's address, sizes and strides. `arena` and `cache` are that thread's own.
using Entry = void (*)(const int64_t* words, void* arena, void* cache, NextInstance next, void* worker);

struct Program {
  /// A module of LLVM assembly, and the name of its Entry.
  std::string assembly;
  std::string entry;
  /// Multiples of a cache line.
  int64_t arena_bytes = 0;
  int64_t cache_bytes = 0;
  std::vector<Remark> remarks;
};

/// Expects an optimised kernel.
Program generate(ir::Kernel kernel, const Target& target);

}  // namespace weft::jit::cpu
