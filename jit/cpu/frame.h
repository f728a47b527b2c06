#pragma once

#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/jit/cpu/arena.h"
#include "weft/jit/cpu/builder.h"
#include "weft/jit/cpu/plan.h"
#include "weft/jit/cpu/prefetch_queue.h"
#include "weft/jit/cpu/storage.h"
#include "weft/jit/cpu/target.h"

namespace weft::jit::cpu {

/// What is known while a kernel's function is written: where its values and arguments are.
struct Frame {
  /// A view's address and its i64 sizes and strides, or a scalar.
  struct Argument {
    Reg value;
    Regs sizes;
    Regs strides;
  };

  const Plan& plan;
  const Target& target;
  Builder& b;
  std::vector<Argument> arguments;
  std::unordered_map<ir::Value, Reg> scalars;
  /// The tiles that are not fused. A yielded one is here before it is computed.
  std::unordered_map<ir::Value, Storage> tiles;

  Reg arena_base;
  Arena arena;
  Plan::Time now = 0;
  /// Memory that lasts from one instance to the next.
  Reg cache_base;
  int64_t cache_bytes = 0;
  std::optional<PrefetchQueue> prefetches;
  /// For a loaded tile that is packed for a dot: whether it was found packed last time.
  std::unordered_map<ir::Value, Builder::Variable> found_packed;

  [[nodiscard]] const ir::Kernel& kernel() const { return plan.kernel(); }
  [[nodiscard]] const ir::Type& type(ir::Value value) const { return kernel().type(value); }

  /// By default, for the current operation alone.
  Reg allocate(int64_t bytes, Plan::Time until = 0) {
    return b.offset(arena_base, "i8", index(arena.allocate(bytes, now, until)));
  }
  Storage allocate(const ir::Type& type, Plan::Time until = 0) {
    return Storage::dense(type, allocate(type.elements() * size_of(type.dtype), until));
  }
  Reg reserve_cache(int64_t bytes) {
    return b.offset(cache_base, "i8",
                    index(std::exchange(cache_bytes, cache_bytes + round_up(bytes, Arena::kAlignment))));
  }
  const Builder::Variable& was_found_packed(ir::Value tile) {
    if (!found_packed.contains(tile)) found_packed.emplace(tile, b.variable_from_entry(integer({"i1"}, 0)));
    return found_packed.at(tile);
  }
  /// Where an operation puts its result.
  const Storage& home(ir::Value value, Plan::Time at_least_until = 0) {
    if (!tiles.contains(value))
      tiles.emplace(value, allocate(type(value), std::max(plan.last_use(value), at_least_until)));
    return tiles.at(value);
  }
};

}  // namespace weft::jit::cpu
