// The recorder behind the language. Not part of the public interface.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/dsl/tile.h"
#include "weft/dsl/view_variables.h"

namespace weft::dsl {

/// Throws a TraceError that starts with the author's file and line.
[[noreturn]] void fail(Location location, const std::string& problem);

/// Records operations, and turns variables into SSA values as it goes: a variable from outside a loop
/// becomes a parameter of the loop when the body first touches it, and stays one if the body wrote it.
class Tracer {
 public:
  /// Becomes this thread's tracer until it is destroyed.
  Tracer(std::vector<ir::Parameter> parameters, DType index_type);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer();

  static Tracer& current();

  ir::Kernel& kernel() { return kernel_; }
  [[nodiscard]] ir::Type type(ir::Value value) const { return kernel_.type(value); }
  [[nodiscard]] ir::Type type(const Tile& tile) const;
  /// `location` if it is in the author's code. If it lies in the language or in the standard library, as when
  /// a container copies a tile, the last one that was.
  Location locate(Location location);
  /// Where the author last was, for errors in operations that cannot take a location.
  [[nodiscard]] Location last_location() const { return last_location_; }
  [[nodiscard]] bool in_parallel_loop() const;
  /// Inside that loop, the instance's number.
  [[nodiscard]] ir::Value instance() const { return frames_[1].op.regions[0].parameters[0]; }

  Tile declare(ir::Value value);
  ir::Value read(const Tile& tile, Location location);
  void write(const Tile& tile, ir::Value value);

  ViewVariables& views() { return views_; }
  /// The operations so far of the innermost region.
  std::vector<ir::Op>& ops() { return frames_.back().op.regions.back().ops; }
  /// Appends `op`, with new results of the given types.
  ir::Values emit(ir::Op op, const std::vector<ir::Type>& result_types);

  /// Starts the first region of `op`, and returns its parameters.
  ir::Values open(ir::Op op, const std::vector<ir::Type>& parameter_types);
  /// Ends a branch's first region and starts its second.
  void open_else();
  /// Ends the innermost operation. The variables that it changed are yielded after `yields`.
  ir::Values close(ir::Values yields = {}, const std::vector<ir::Type>& result_types = {});
  /// Notes that C++ left a loop's body early, which the next call reports.
  static void abandon(Location loop) noexcept;

  ir::Kernel finish();

 private:
  /// A place in the nest of regions. Identities are not reused.
  struct Scope {
    size_t depth;
    int identity;
  };
  struct Variable {
    ir::Value value;
    Scope scope;
  };
  /// An outer variable that a region touches.
  struct Capture {
    int32_t variable;
    ir::Value outside;
    ir::Value at_entry;
    ir::Value after_then;
  };
  struct Frame {
    ir::Op op;
    int identity;
    std::vector<Capture> captures;
  };

  [[nodiscard]] Scope innermost() const { return {frames_.size() - 1, frames_.back().identity}; }
  void check_running() const;
  void check_visible(Scope scope, Location location) const;
  [[nodiscard]] int32_t index_of(const Tile& tile) const;
  ir::Value new_value(ir::Type type, Scope scope);
  Variable& touch(const Tile& tile, Location location);
  /// Threads a changed variable through the frame's operation. Returns false if it did not change.
  bool carry(Frame& frame, const Capture& capture);

  ir::Kernel kernel_;
  std::vector<Frame> frames_;
  std::vector<Variable> variables_;
  ViewVariables views_;
  std::vector<Scope> value_scopes_;
  std::optional<Location> abandoned_;
  Location last_location_;
  int next_identity_ = 0;
  uint32_t serial_;
  Tracer* outer_;
};

}  // namespace weft::dsl
