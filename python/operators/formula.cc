#include "weft/python/operators/formula.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include <optional>
#include <sstream>

#include "weft/dsl/error.h"

namespace weft::python {
namespace {

using dsl::Tile;

class FormulaReader {
 public:
  FormulaReader(const std::string& formula, const std::optional<Tile>& gate, const Tile& up)
      : words_(formula), gate_(gate), up_(up) {}

  Tile read_all() {
    Tile value = read();
    if (std::string rest; words_ >> rest) refuse();
    return value;
  }

 private:
  Tile read() {
    std::string word;
    words_ >> word;
    if (word == "gate") return *gate_;
    if (word == "up") return up_;
    if (float number = 0; absl::SimpleAtof(word, &number)) return Tile(number);
    if (word.empty()) refuse();

    const Tile a = read();
    if (word == "sigmoid") return dsl::sigmoid(a);
    // As in PyTorch, these keep a NaN. At its bound, a clamp passes the gradient on and ReLU does not.
    if (word == "relu") return dsl::where(a <= 0.0F, 0.0F, a);
    const Tile b = read();
    if (word == "at_least") return dsl::where(a < b, b, a);
    if (word == "at_most") return dsl::where(a > b, b, a);
    if (word == "add") return a + b;
    if (word == "sub") return a - b;
    if (word == "mul") return a * b;
    refuse();
  }

  [[noreturn]] void refuse() const {
    throw ValueError("experts: the activation \"" + words_.str() + "\" is no formula in prefix notation");
  }

  std::istringstream words_;
  std::optional<Tile> gate_;
  Tile up_;
};

struct GatedFormula {
  std::string text;

  Tile operator()(const Tile& gate, const Tile& up) const { return FormulaReader(text, gate, up).read_all(); }
  bool operator==(const GatedFormula&) const = default;
};

struct UngatedFormula {
  std::string text;

  Tile operator()(const Tile& up) const { return FormulaReader(text, std::nullopt, up).read_all(); }
  bool operator==(const UngatedFormula&) const = default;
};

}  // namespace

ops::Activation activation_of(const std::string& formula) {
  if (absl::StrContains(formula, "gate")) return GatedFormula{formula};
  return UngatedFormula{formula};
}

}  // namespace weft::python
