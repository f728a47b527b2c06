// Finds the assignments to views that a recorded kernel cannot honour.
//
// A tile becomes an IR value, which loops and branches carry. A view is only a C++ object, and the body that
// assigns to it runs once, whatever happens on the device. So a view that a branch or a loop changed may not
// be used afterwards, and one that a loop changes may not be used in it before the assignment.
#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <source_location>
#include <vector>

#include "weft/dsl/op_kind.h"

namespace weft::dsl {

class ViewVariables {
 public:
  /// Gives a new variable, whose content differs from all others.
  size_t declare();
  void assign(size_t to, size_t from);
  /// Notes a `select` or a `slice` in place.
  void change(size_t variable);
  /// Throws a TraceError if the content depends on the path that the device takes.
  void use(size_t variable, std::source_location location);

  /// These follow the tracer's regions. `close` throws a TraceError for a loop that would carry a view.
  void open(ir::OpKind kind, std::source_location location);
  void open_else();
  void close();

 private:
  struct State {
    /// Equal for views that name the same memory.
    int content;
    /// The loop or branch that left the content unknown.
    std::optional<std::source_location> lost_in;
  };
  struct Region {
    ir::OpKind kind;
    std::source_location location;
    std::vector<State> at_entry;
    /// Outer variables that it read while they held their content from its entry, and those that it changed.
    std::set<size_t> read;
    std::set<size_t> changed;
  };

  State& state(size_t variable);
  const State& read(size_t variable);
  /// Makes unknown what the innermost region has changed.
  void leave();

  std::vector<State> states_;
  std::vector<Region> regions_;
  int contents_ = 0;
};

}  // namespace weft::dsl
