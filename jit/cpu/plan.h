// Decides which tiles are kept in memory, and for how long. Every other tile is computed where it is
// read, which fuses chains of elementwise operations into one loop.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "weft/dsl/ir.h"

namespace weft::jit::cpu {

/// The tile axis along which a load or a store reaches whole runs of neighbouring elements. Without
/// one, it goes element by element.
std::optional<int> row_axis(const ir::Kernel& kernel, const ir::Op& access);

class Plan {
 public:
  /// Operations are numbered in program order, each before and again after those nested in it.
  using Time = int;

  /// Rewrites the kernel so that each tile a region yields is a result of its own, made in that region.
  explicit Plan(ir::Kernel kernel);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() = default;

  [[nodiscard]] const ir::Kernel& kernel() const { return kernel_; }
  /// Null for a region's parameter.
  [[nodiscard]] const ir::Op* definition(ir::Value value) const { return definitions_[value]; }
  [[nodiscard]] Time start(const ir::Op& op) const { return spans_.at(&op).start; }
  [[nodiscard]] Time end(const ir::Op& op) const { return spans_.at(&op).end; }
  /// The innermost loop around `op`, or null.
  [[nodiscard]] const ir::Op* loop_around(const ir::Op& op) const { return spans_.at(&op).loop; }

  /// Whether a tile is computed where it is read.
  [[nodiscard]] bool is_fused(ir::Value value) const { return values_[value].fused; }
  /// The time after which nothing reads a tile that is kept.
  [[nodiscard]] Time last_use(ir::Value value) const;
  /// Whether the tile that `loop` yields for its carried value `parameter` may be written over it.
  [[nodiscard]] bool may_overwrite(ir::Value parameter, ir::Value yielded) const;
  /// Whether a load's tile may be read from its tensor for as long as it is needed.
  [[nodiscard]] bool may_stay_in_place(const ir::Op& load) const;

 private:
  struct Span {
    Time start = 0;
    Time end = 0;
    const ir::Op* loop = nullptr;
  };
  /// An operation whose loops read a tile, perhaps through fused ones.
  struct Reader {
    const ir::Op* op;
    /// It reads each element only to write the one with the same number.
    bool in_step;
    /// It reads elements several times, or in an order that suits no vector loop.
    bool scattered;
    bool operator==(const Reader&) const = default;
  };
  struct Use {
    std::vector<Reader> readers;
    /// The loop in which the tile is made.
    const ir::Op* loop = nullptr;
    bool needs_memory = false;
    /// Some user other than a dot or a store wants its last axis contiguous.
    bool needs_row_order = false;
    bool fused = false;
  };

  void number(const ir::Region& region, const ir::Op* loop);
  void decide(const ir::Region& region);
  [[nodiscard]] bool should_fuse(const ir::Op& op) const;
  [[nodiscard]] Reader direct_reader(const ir::Op& op, size_t operand) const;
  void add_readers(const ir::Op& op, size_t operand);
  [[nodiscard]] Time time_of(const Reader& reader, ir::Value value) const;
  /// Whether `op` is the last to read `value`, and does so in step if at all.
  [[nodiscard]] bool is_spent_by(ir::Value value, const ir::Op& op) const;

  ir::Kernel kernel_;
  std::vector<const ir::Op*> definitions_;
  std::unordered_map<const ir::Op*, Span> spans_;
  std::vector<Use> values_;
  Time clock_ = 0;
};

}  // namespace weft::jit::cpu
