#include "weft/jit/cuda/emit/source.h"

#include <absl/strings/str_join.h>

#include <map>
#include <vector>

namespace weft::jit::cuda {

std::string Source::unrolled(const std::string& variable, int count, int step) {
  return StrCat("UNROLL for (int ", variable, " = 0; ", variable, " < ", count, "; ",
                step == 1 ? StrCat("++", variable) : StrCat(variable, " += ", step), ")");
}

std::string c_type(DType dtype) { return ir::info(dtype).cuda; }

std::string moved(const std::string& number, const BitMap& map) {
  std::map<int, int> masks_by_shift;
  for (int bit = 0; bit < std::ssize(map); ++bit) {
    if (map[bit] != kNoBit) masks_by_shift[map[bit] - bit] |= 1 << bit;
  }
  if (masks_by_shift.empty()) return "0";
  if (map == identity_bits(static_cast<int>(map.size()))) return number;
  std::vector<std::string> terms;
  for (const auto& [shift, mask] : masks_by_shift) {
    const std::string masked = StrCat("(", number, " & ", mask, ")");
    terms.push_back(shift == 0 ? masked
                               : StrCat("(", masked, shift > 0 ? " << " : " >> ", std::abs(shift), ")"));
  }
  return terms.size() == 1 ? terms.front() : StrCat("(", absl::StrJoin(terms, " | "), ")");
}

std::string plus(const std::string& a, const std::string& b) {
  if (a == "0" || b == "0") return a == "0" ? b : a;
  return StrCat(a, " + ", b);
}

std::string Registers::operator[](const std::string& number) const {
  return is_array ? StrCat(name, "[", plus(moved(number, places), StrCat(offset)), "]") : name;
}

std::string Registers::operator[](int number) const {
  return is_array ? StrCat(name, "[", move_bits(number, places) + offset, "]") : name;
}

Registers Registers::renumbered(const BitMap& map, int first) const {
  if (!is_array) return *this;
  return {name, true, compose(map, places), offset + static_cast<int>(move_bits(first, places))};
}

}  // namespace weft::jit::cuda
