#include "weft/jit/cpu/builder.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <bit>
#include <utility>

namespace weft::jit::cpu {
namespace {

using absl::StrCat;

Reg repeated(const RegType& type, const std::string& literal) {
  return {type, type.lanes == 1 ? literal : StrCat("splat (", type.element, " ", literal, ")")};
}

std::string typed_list(const Regs& values) {
  return absl::StrJoin(values, ", ", [](std::string* out, const Reg& value) { *out += value.typed(); });
}

}  // namespace

std::string RegType::text() const { return lanes == 1 ? element : StrCat("<", lanes, " x ", element, ">"); }

Reg integer(const RegType& type, int64_t value) { return repeated(type, StrCat(value)); }

Reg real(const RegType& type, double value) {
  if (type.element == "double")
    return repeated(type, absl::StrFormat("0x%016X", std::bit_cast<uint64_t>(value)));
  return repeated(type,
                  StrCat("bitcast (i32 ", std::bit_cast<int32_t>(static_cast<float>(value)), " to float)"));
}

Reg index(int64_t value) { return integer({"i64"}, value); }

Reg integers(const std::string& element, const std::vector<int>& values) {
  if (values.size() == 1) return integer({element}, values[0]);
  return {{element, static_cast<int>(values.size())},
          StrCat("<", element, " ", absl::StrJoin(values, StrCat(", ", element, " ")), ">")};
}

std::string Module::text() const {
  return StrCat(absl::StrJoin(functions, "\n"), "\n", absl::StrJoin(declarations, "\n"), "\n");
}

std::string Builder::fresh_name() { return StrCat("%v", names_++); }

Reg Builder::parameter(const std::string& type) {
  return parameters_.emplace_back(Reg{{type}, fresh_name()});
}

void Builder::finish(const std::string& linkage, const std::string& name) {
  module_.functions.push_back(StrCat("define ", linkage, " void ", name, "(", typed_list(parameters_),
                                     ") noinline nounwind {\n", variables_, levels_[0], "  ret void\n}\n"));
}

void Builder::statement(const std::string& instruction) {
  absl::StrAppend(&levels_[levels_.size() - (hoisting_ ? 2 : 1)], "  ", instruction, "\n");
}

Reg Builder::emit(const RegType& type, const std::string& instruction) {
  Reg result{type, fresh_name()};
  statement(StrCat(result.name, " = ", instruction));
  return result;
}

Reg Builder::binary(const std::string& opcode, const Reg& a, const Reg& b) {
  return emit(a.type, StrCat(opcode, " ", a.typed(), ", ", b.name));
}

Reg Builder::compare(const std::string& predicate, const Reg& a, const Reg& b) {
  return emit(a.type.with_element("i1"), StrCat(predicate, " ", a.typed(), ", ", b.name));
}

Reg Builder::select(const Reg& condition, const Reg& if_true, const Reg& if_false) {
  return emit(if_true.type, "select " + typed_list({condition, if_true, if_false}));
}

Reg Builder::convert(const std::string& opcode, const Reg& value, const std::string& element) {
  if (value.type.element == element) return value;
  const RegType type = value.type.with_element(element);
  return emit(type, StrCat(opcode, " ", value.typed(), " to ", type.text()));
}

Reg Builder::intrinsic(const std::string& name, const Regs& operands) {
  const RegType& type = operands[0].type;
  std::string suffix = type.element;
  if (suffix == "float") suffix = "f32";
  if (suffix == "double") suffix = "f64";
  if (type.lanes > 1) suffix = StrCat("v", type.lanes, suffix);
  const std::string function = StrCat(type.text(), " @llvm.", name, ".", suffix);
  const auto type_of = [](std::string* out, const Reg& value) { *out += value.type.text(); };
  module_.declarations.insert(StrCat("declare ", function, "(", absl::StrJoin(operands, ", ", type_of), ")"));
  return emit(type, StrCat("call ", function, "(", typed_list(operands), ")"));
}

void Builder::call(const std::string& function, const Regs& operands) {
  statement(StrCat("call void ", function, "(", typed_list(operands), ")"));
}

void Builder::copy_bytes(const Reg& to, const Reg& from, const Reg& bytes) {
  module_.declarations.insert("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)");
  call("@llvm.memcpy.p0.p0.i64", {to, from, bytes, integer({"i1"}, 0)});
}

Reg Builder::shuffle(const Reg& a, const Reg& b, const std::vector<int>& picks) {
  const int lanes = a.type.lanes;
  if (picks.size() == 1) {
    const Reg& source = picks[0] < lanes ? a : b;
    if (lanes == 1) return source;
    return emit({a.type.element}, StrCat("extractelement ", source.typed(), ", i32 ", picks[0] % lanes));
  }
  const auto as_vector = [&](const Reg& value) {
    if (lanes > 1) return value.typed();
    const std::string type = StrCat("<1 x ", value.type.element, ">");
    return StrCat(type, " ",
                  emit({type}, StrCat("insertelement ", type, " poison, ", value.typed(), ", i32 0")).name);
  };
  const std::string first = as_vector(a);
  const std::string second = a.name == b.name ? first : as_vector(b);
  return emit(a.type.with_lanes(static_cast<int>(picks.size())),
              StrCat("shufflevector ", first, ", ", second, ", ", integers("i32", picks).typed()));
}

Reg Builder::offset(const Reg& pointer, const std::string& element, const Reg& count) {
  if (count.name == "0") return pointer;
  return emit({"ptr", count.type.lanes},
              StrCat("getelementptr ", element, ", ", typed_list({pointer, count})));
}

Reg Builder::load(const RegType& type, const Reg& pointer) {
  return emit(type, StrCat("load ", type.text(), ", ", pointer.typed(), ", align 1"));
}

void Builder::store(const Reg& value, const Reg& pointer) {
  statement(StrCat("store ", typed_list({value, pointer}), ", align 1"));
}

Builder::Variable Builder::variable(const RegType& type) {
  Variable variable{type, {{"ptr"}, fresh_name()}};
  absl::StrAppend(&variables_, "  ", variable.pointer.name, " = alloca ", type.text(), "\n");
  return variable;
}

Builder::Variable Builder::variable(const Reg& initial) {
  Variable result = variable(initial.type);
  set(result, initial);
  return result;
}

Builder::Variable Builder::variable_from_entry(const Reg& constant) {
  Variable result = variable(constant.type);
  absl::StrAppend(&variables_, "  store ", typed_list({constant, result.pointer}), "\n");
  return result;
}

void Builder::label(const std::string& name) { absl::StrAppend(&levels_.back(), name.substr(1), ":\n"); }

void Builder::when(const Reg& condition, const std::function<void()>& then,
                   const std::function<void()>& otherwise) {
  const std::string name = fresh_name();
  statement(StrCat("br ", condition.typed(), ", label ", name, ".then, label ", name, ".else"));
  for (const auto& [suffix, body] : {std::pair{".then", &then}, std::pair{".else", &otherwise}}) {
    label(name + suffix);
    if (*body) (*body)();
    statement(StrCat("br label ", name, ".end"));
  }
  label(name + ".end");
}

void Builder::do_while(const std::function<Reg()>& body) {
  const std::string name = fresh_name();
  levels_.emplace_back();
  statement(StrCat("br label ", name, ".loop"));
  label(name + ".loop");
  const Reg again = body();
  statement(StrCat("br ", again.typed(), ", label ", name, ".loop, label ", name, ".end"));
  label(name + ".end");
  const std::string text = std::move(levels_.back());
  levels_.pop_back();
  levels_.back() += text;
}

void Builder::loop(const Reg& begin, const Reg& end, int64_t step,
                   const std::function<void(const Reg&)>& body) {
  const Variable counter = variable(begin);
  when(compare("icmp slt", begin, end), [&] {
    do_while([&] {
      const Reg current = get(counter);
      body(current);
      const Reg next = binary("add nsw", current, step);
      set(counter, next);
      return compare("icmp slt", next, end);
    });
  });
}

Reg Builder::before_loop(const std::function<Reg()>& compute) {
  const bool was_hoisting = std::exchange(hoisting_, true);
  Reg result = compute();
  hoisting_ = was_hoisting;
  return result;
}

}  // namespace weft::jit::cpu
