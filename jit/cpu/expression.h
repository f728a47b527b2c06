// Turns fused tiles into vector loops.
#pragma once

#include <optional>

#include "weft/jit/cpu/frame.h"

namespace weft::jit::cpu {

/// The elements of a tile at `position`, or a scalar in every lane.
Reg evaluate(Frame& frame, ir::Value value, const Position& position);

/// Where the elements of `value` lie, if it is a kept tile seen through transpositions, reshapes and
/// casts.
std::optional<Storage> find_storage(const Frame& frame, ir::Value value);

/// The scalar that `value` repeats, if it is such a broadcast.
std::optional<Reg> repeated_scalar(const Frame& frame, ir::Value value);

/// Writes `value`, cast to the dtype of `to`. It may leave out what `to` marks as padding.
void copy(Frame& frame, ir::Value value, const Storage& to);

/// Computes the result of an operation that could have been fused, and keeps it.
void compute(Frame& frame, const ir::Op& op);

}  // namespace weft::jit::cpu
