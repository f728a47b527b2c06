#include "weft/dsl/builder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "weft/dsl/printer.h"

namespace weft::dsl {

using ir::OpKind;

void Builder::refuse(const std::string& problem) const {
  fail(location_, absl::StrCat(name_, ": ", problem));
}

ir::Type Builder::type(const Operand& operand) const {
  const Operand::Content& content = operand.content();
  if (const auto* traced = std::get_if<Operand::Traced>(&content)) return type(traced->value);
  if (const auto* integer = std::get_if<int64_t>(&content))
    return {std::in_range<int32_t>(*integer) ? i32 : i64};
  return {std::holds_alternative<bool>(content) ? boolean : f32};
}

ir::Value Builder::emit(OpKind kind, ir::Values operands, ir::Type type,
                        std::vector<int64_t> attributes) const {
  check_shape(type.shape);
  ir::Op op{.kind = kind,
            .operands = std::move(operands),
            .attributes = std::move(attributes),
            .location = location_};
  return tracer_->emit(std::move(op), {std::move(type)}).front();
}

ir::Value Builder::value(const Operand& operand, DType dtype) const {
  const Operand::Content& content = operand.content();
  const ir::Type from = type(operand);
  if (const auto* traced = std::get_if<Operand::Traced>(&content)) {
    return from.dtype == dtype ? traced->value : emit(OpKind::cast, {traced->value}, {dtype, from.shape});
  }
  ir::Word word = 0;
  if (const auto* real = std::get_if<double>(&content)) word = ir::to_word(static_cast<float>(*real));
  if (const auto* integer = std::get_if<int64_t>(&content)) word = *integer;
  if (const auto* flag = std::get_if<bool>(&content)) word = *flag ? 1 : 0;
  return emit(OpKind::constant, {}, {dtype}, {ir::evaluate(OpKind::cast, from.dtype, dtype, word)});
}

ir::Value Builder::value(const Operand& operand, const ir::Type& type) const {
  return broadcast(value(operand, type.dtype), type.shape);
}

ir::Value Builder::reshape(ir::Value value, const Shape& shape) const {
  const ir::Type from = type(value);
  if (from.shape == shape) return value;
  if (element_count(shape) != from.elements()) {
    refuse(absl::StrCat("a tile of shape ", to_string(from.shape), " cannot become ", to_string(shape)));
  }
  return emit(OpKind::reshape, {value}, {from.dtype, shape});
}

ir::Value Builder::broadcast(ir::Value value, const Shape& shape) const {
  const ir::Type from = type(value);
  Shape padded = from.shape;
  if (padded.size() < shape.size()) padded.insert(padded.begin(), shape.size() - padded.size(), 1);
  if (!std::ranges::equal(padded, shape,
                          [](int64_t has, int64_t wants) { return has == wants || has == 1; })) {
    refuse(absl::StrCat("shape ", to_string(from.shape), " does not broadcast to ", to_string(shape)));
  }
  if (padded == shape) return reshape(value, shape);
  return emit(OpKind::broadcast, {from.rank() == 0 ? value : reshape(value, padded)}, {from.dtype, shape});
}

void Builder::need_integer_scalar(const char* what, const Operand& operand) const {
  const ir::Type got = type(operand);
  if (got.rank() > 0 || !is_integer(got.dtype)) {
    refuse(absl::StrCat(what, " is ", to_string(got), ", needs to be an integer scalar"));
  }
}

ir::Value Builder::condition(const Operand& operand) const {
  if (type(operand) != ir::Type{boolean}) {
    refuse(absl::StrCat("the condition is ", to_string(type(operand)), ", needs to be a bool scalar"));
  }
  return value(operand);
}

DType Builder::promote(std::initializer_list<Operand> operands) const {
  const auto later = [](DType a, DType b) {
    constexpr std::array kOrder{i32, u32, i64, f32};
    return std::ranges::find(kOrder, a) < std::ranges::find(kOrder, b) ? b : a;
  };
  DType dtype = i32;
  for (const Operand& operand : operands) {
    if (!std::holds_alternative<int64_t>(operand.content()))
      dtype = later(dtype, widened(type(operand).dtype));
  }
  for (const Operand& operand : operands) {
    const auto* integer = std::get_if<int64_t>(&operand.content());
    if (integer != nullptr &&
        !(dtype == u32 ? std::in_range<uint32_t>(*integer) : std::in_range<int32_t>(*integer))) {
      dtype = later(dtype, i64);
    }
  }
  return dtype;
}

Shape Builder::common_shape(const std::vector<Operand>& operands) const {
  Shape common;
  for (const Operand& operand : operands) {
    const Shape shape = type(operand).shape;
    Shape merged = shape.size() > common.size() ? shape : common;
    for (size_t back = 1; back <= std::min(shape.size(), common.size()); ++back) {
      const int64_t left = common[common.size() - back];
      const int64_t right = shape[shape.size() - back];
      if (left != right && left != 1 && right != 1) {
        refuse(absl::StrCat("shapes ", to_string(common), " and ", to_string(shape), " do not broadcast"));
      }
      merged[merged.size() - back] = std::max(left, right);
    }
    common = std::move(merged);
  }
  return common;
}

void Builder::check_shape(const Shape& shape) const {
  const auto refuse_shape = [&](const std::string& problem) {
    refuse(absl::StrCat("tile shape ", to_string(shape), " has ", problem));
  };
  if (shape.size() > ir::kMaxTileRank) refuse_shape(absl::StrCat("over ", ir::kMaxTileRank, " axes"));
  int64_t elements = 1;
  for (const int64_t extent : shape) {
    if (extent < 1 || !std::has_single_bit(static_cast<uint64_t>(extent))) {
      refuse_shape("an extent that is not a power of two");
    }
    if (extent > ir::kMaxTileElements / elements)
      refuse_shape(absl::StrCat("over ", ir::kMaxTileElements, " elements"));
    elements *= extent;
  }
}

int Builder::axis(int axis, const Shape& shape) const {
  const int rank = static_cast<int>(shape.size());
  if (axis < -rank || axis >= rank)
    refuse(absl::StrCat("a tile of shape ", to_string(shape), " has no axis ", axis));
  return axis < 0 ? axis + rank : axis;
}

}  // namespace weft::dsl
