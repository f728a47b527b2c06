// Writes LLVM assembly.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

namespace weft::jit::cpu {

/// An LLVM type: a scalar, or a vector if it has several lanes.
struct RegType {
  std::string element;
  int lanes = 1;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] RegType with_element(std::string other) const { return {std::move(other), lanes}; }
  [[nodiscard]] RegType with_lanes(int other) const { return {element, other}; }
};

/// An LLVM value or constant.
struct Reg {
  RegType type;
  std::string name;

  /// The type and the name, as an instruction's operand.
  [[nodiscard]] std::string typed() const { return type.text() + " " + name; }
};
using Regs = std::vector<Reg>;

/// Constants, the same in every lane.
Reg integer(const RegType& type, int64_t value);
Reg real(const RegType& type, double value);
/// An i64.
Reg index(int64_t value);
/// A constant with one value for each lane.
Reg integers(const std::string& element, const std::vector<int>& values);

struct Module {
  std::set<std::string> declarations;
  std::vector<std::string> functions;

  [[nodiscard]] std::string text() const;
};

/// Writes one function, which returns nothing. Mutable state lives in `variable`s, so no phi is needed.
class Builder {
 public:
  explicit Builder(Module& module) : module_(module) {}

  [[nodiscard]] Module& module() const { return module_; }
  Reg parameter(const std::string& type);
  /// Adds the function to the module.
  void finish(const std::string& linkage, const std::string& name);

  Reg emit(const RegType& type, const std::string& instruction);
  void statement(const std::string& instruction);

  Reg binary(const std::string& opcode, const Reg& a, const Reg& b);
  Reg binary(const std::string& opcode, const Reg& a, int64_t b) {
    return binary(opcode, a, integer(a.type, b));
  }
  /// `predicate` is as in "icmp slt".
  Reg compare(const std::string& predicate, const Reg& a, const Reg& b);
  Reg select(const Reg& condition, const Reg& if_true, const Reg& if_false);
  Reg convert(const std::string& opcode, const Reg& value, const std::string& element);
  /// Calls llvm.<name>, whose result has the type of its first operand.
  Reg intrinsic(const std::string& name, const Regs& operands);
  void call(const std::string& function, const Regs& operands);
  void copy_bytes(const Reg& to, const Reg& from, const Reg& bytes);

  /// Lane i of the result is lane `picks[i]` of `a` followed by `b`. Scalars count as one lane.
  Reg shuffle(const Reg& a, const Reg& b, const std::vector<int>& picks);
  Reg shuffle(const Reg& a, const std::vector<int>& picks) { return shuffle(a, a, picks); }
  Reg splat(const Reg& scalar, int lanes) { return shuffle(scalar, std::vector<int>(lanes, 0)); }

  /// `pointer`, moved by `count` elements.
  Reg offset(const Reg& pointer, const std::string& element, const Reg& count);
  Reg load(const RegType& type, const Reg& pointer);
  void store(const Reg& value, const Reg& pointer);

  struct Variable {
    RegType type;
    Reg pointer;
  };
  Variable variable(const RegType& type);
  Variable variable(const Reg& initial);
  /// It is set only once, when the function starts, however often this place is reached.
  Variable variable_from_entry(const Reg& constant);
  Reg get(const Variable& variable) { return load(variable.type, variable.pointer); }
  void set(const Variable& variable, const Reg& value) { store(value, variable.pointer); }

  void when(const Reg& condition, const std::function<void()>& then,
            const std::function<void()>& otherwise = {});
  /// Runs `body`, and again as long as it gives true.
  void do_while(const std::function<Reg()>& body);
  /// The i64 counter takes the values begin, begin + step, ... below end.
  void loop(const Reg& begin, const Reg& end, int64_t step, const std::function<void(const Reg&)>& body);
  void loop(int64_t count, const std::function<void(const Reg&)>& body) {
    loop(index(0), index(count), 1, body);
  }

  /// Puts the straight-line code that `compute` writes before the innermost open loop.
  Reg before_loop(const std::function<Reg()>& compute);

 private:
  std::string fresh_name();
  void label(const std::string& name);

  Module& module_;
  Regs parameters_;
  std::string variables_;
  /// The text so far of the function, and of each open loop.
  std::vector<std::string> levels_{1};
  bool hoisting_ = false;
  int names_ = 0;
};

}  // namespace weft::jit::cpu
