#include "weft/dsl/printer.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <array>
#include <cmath>

#include "weft/dsl/evaluate.h"

namespace weft::ir {
namespace {

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(&kernel), numbers_(kernel.types.size(), -1) {}

  std::string print() {
    text_ = absl::StrCat("kernel ", kernel_->name, " index=", to_string(kernel_->index_type), " ",
                         to_string(kernel_->schedule), "\n");
    for (size_t i = 0; i < kernel_->parameters.size(); ++i) print(i, kernel_->parameters[i]);
    for (const Message& message : kernel_->messages) print(message);
    print(kernel_->body, "  ");
    return text_;
  }

 private:
  std::string name(Value value) {
    if (numbers_[value] < 0) numbers_[value] = next_number_++;
    return absl::StrCat("%", numbers_[value]);
  }

  std::string names(const Values& values) {
    return absl::StrJoin(values, ", ", [&](std::string* text, Value value) { *text += name(value); });
  }

  std::string declarations(const Values& values) {
    return absl::StrJoin(values, ", ", [&](std::string* text, Value value) {
      absl::StrAppend(text, name(value), ": ", to_string(kernel_->type(value)));
    });
  }

  void print(size_t number, const Parameter& parameter) {
    constexpr std::array kKinds{"in", "out", "in_out", "scalar"};
    absl::StrAppend(&text_, "  p", number, ": ", kKinds.at(static_cast<size_t>(parameter.kind)), " ",
                    to_string(parameter.dtype));
    if (parameter.kind != Parameter::Kind::scalar) {
      absl::StrAppend(&text_, " rank=", +parameter.rank, " unit=", +parameter.unit_dimension,
                      parameter.aligned ? " aligned" : "", parameter.whole_vectors ? " whole_vectors" : "");
    }
    text_ += "\n";
  }

  void print(const Message& message) {
    absl::StrAppend(&text_, message.kind == Message::Kind::print ? "  print " : "  check ",
                    to_string(message.type), " \"", absl::Utf8SafeCEscape(message.text), "\" at ",
                    message.location.file_name(), ":", message.location.line(), "\n");
  }

  /// As in "p0[%3, %4 + axis1 in %5:%6]", where %5 and %6 are a window's begin and size.
  std::string address(const Op& op) {
    std::vector<std::string> parts;
    for (size_t d = 0; d < op.access.dimensions.size(); ++d) {
      const Access::Dimension& dimension = op.access.dimensions[d];
      std::string& part = parts.emplace_back(name(op.index(d)));
      if (dimension.kind == Access::Kind::span) absl::StrAppend(&part, " + axis", dimension.axis);
      if (dimension.windowed) absl::StrAppend(&part, " in ", name(op.window_begin(d)), ":");
      if (dimension.windowed) part += name(op.window_size(d));
    }
    return absl::StrCat("p", op.access.parameter, "[", absl::StrJoin(parts, ", "), "]");
  }

  [[nodiscard]] std::string constant(const Op& op) const {
    const Word word = op.attributes.front();
    if (!is_float(kernel_->type(op.result()).dtype)) return absl::StrCat(word);
    return std::isnan(to_float(word)) ? absl::StrFormat("nan(%#x)", word)
                                      : absl::StrFormat("%.9g", to_float(word));
  }

  void print(const Op& op, const std::string& indent) {
    absl::StrAppend(&text_, indent, declarations(op.results), op.results.empty() ? "" : " = ",
                    to_string(op.kind));
    if (op.implicit) text_ += " implicit";
    if (op.kind == OpKind::constant) {
      absl::StrAppend(&text_, " ", constant(op));
    } else if (!op.attributes.empty()) {
      absl::StrAppend(&text_, "<", absl::StrJoin(op.attributes, ", "), ">");
    }
    if (op.access.parameter >= 0) {
      absl::StrAppend(&text_, " ", address(op), ", ");
      text_ += name(op.operands.front());
      if (op.kind == OpKind::atomic && op.update() == Update::compare_exchange)
        absl::StrAppend(&text_, " if ", name(op.operands.back()));
    } else if (!op.operands.empty()) {
      absl::StrAppend(&text_, " ", names(op.operands));
    }
    for (const Region& region : op.regions) {
      absl::StrAppend(&text_, " (", declarations(region.parameters), ") {\n");
      print(region, indent + "  ");
      absl::StrAppend(&text_, indent, "}");
    }
    text_ += "\n";
  }

  void print(const Region& region, const std::string& indent) {
    for (const Op& op : region.ops) print(op, indent);
    if (!region.yields.empty()) absl::StrAppend(&text_, indent, "yield ", names(region.yields), "\n");
  }

  const Kernel* kernel_;
  std::vector<int> numbers_;
  int next_number_ = 0;
  std::string text_;
};

}  // namespace

std::string to_string(OpKind kind) { return info(kind).name; }

std::string to_string(const Type& type) {
  return weft::to_string(type.dtype) + (type.rank() == 0 ? "" : weft::to_string(type.shape));
}

std::string to_string(const Kernel& kernel) { return Printer(kernel).print(); }

}  // namespace weft::ir
