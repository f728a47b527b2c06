// Typing rules that the language's functions share. Not part of the public interface.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "weft/dsl/evaluate.h"
#include "weft/dsl/tracer.h"

namespace weft::dsl {

using weft::to_string;

/// Emits the operations of one call of the language, and reports that call's mistakes.
class Builder {
 public:
  Builder(const char* name, Location location) : name_(name), location_(tracer_->locate(location)) {}

  [[noreturn]] void refuse(const std::string& problem) const;
  [[nodiscard]] Tracer& tracer() const { return *tracer_; }
  [[nodiscard]] Location location() const { return location_; }
  [[nodiscard]] ir::Type type(ir::Value value) const { return tracer_->type(value); }
  /// A number's type is the one it has on its own.
  [[nodiscard]] ir::Type type(const Operand& operand) const;
  [[nodiscard]] Tile tile(ir::Value value) const { return tracer_->declare(value); }

  ir::Value emit(ir::OpKind kind, ir::Values operands, ir::Type type,
                 std::vector<int64_t> attributes = {}) const;
  [[nodiscard]] ir::Value value(const Operand& operand) const { return value(operand, type(operand).dtype); }
  /// Converts, and then broadcasts.
  [[nodiscard]] ir::Value value(const Operand& operand, DType dtype) const;
  [[nodiscard]] ir::Value value(const Operand& operand, const ir::Type& type) const;
  [[nodiscard]] ir::Value reshape(ir::Value value, const Shape& shape) const;
  [[nodiscard]] ir::Value broadcast(ir::Value value, const Shape& shape) const;
  /// Refuses anything but an integer scalar.
  void need_integer_scalar(const char* what, const Operand& operand) const;
  [[nodiscard]] ir::Value condition(const Operand& operand) const;

  /// The type in which arithmetic on these operands is done.
  [[nodiscard]] DType promote(std::initializer_list<Operand> operands) const;
  [[nodiscard]] Shape common_shape(const std::vector<Operand>& operands) const;
  void check_shape(const Shape& shape) const;
  /// Counts a negative axis from the last.
  [[nodiscard]] int axis(int axis, const Shape& shape) const;

 private:
  Tracer* tracer_ = &Tracer::current();
  const char* name_;
  Location location_;
};

/// What arithmetic widens `dtype` to.
constexpr DType widened(DType dtype) {
  if (is_float(dtype)) return f32;
  return size_of(dtype) < 4 ? i32 : dtype;
}

}  // namespace weft::dsl
