// Writing CUDA C++.
#pragma once

#include <absl/strings/str_cat.h>

#include <string>

#include "weft/dsl/dtype.h"
#include "weft/jit/cuda/layout/layout.h"

namespace weft::jit::cuda {

using absl::StrCat;

class Source {
 public:
  /// Closes a brace when it ends.
  class Block {
   public:
    explicit Block(Source& source) : source_(&source) { ++source_->depth_; }
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block() {
      --source_->depth_;
      source_->line("}");
    }

   private:
    Source* source_;
  };

  explicit Source(int depth = 0) : depth_(depth) {}

  template <class... Parts>
  void line(const Parts&... parts) {
    absl::StrAppend(&text_, std::string(2 * depth_, ' '), parts..., "\n");
  }

  template <class... Parts>
  [[nodiscard]] Block block(const Parts&... header) {
    line(header..., sizeof...(header) > 0 ? " {" : "{");
    return Block(*this);
  }

  /// The head of a loop that is unrolled, so that `variable` may index registers.
  static std::string unrolled(const std::string& variable, int count, int step = 1);

  [[nodiscard]] std::string& text() { return text_; }

 private:
  std::string text_;
  int depth_;
};

/// The prelude's name for a type. Narrow floats are held as their bits.
std::string c_type(DType dtype);

/// An expression for move_bits(number, map).
std::string moved(const std::string& number, const BitMap& map);

/// "a + b", leaving out a zero.
std::string plus(const std::string& a, const std::string& b);

/// A thread's part of a tile: a C++ array, or another view of one, or a single variable.
struct Registers {
  std::string name;
  bool is_array = false;
  /// From a register's number to the array's index, which also gets `offset`.
  BitMap places;
  int offset = 0;

  [[nodiscard]] std::string operator[](const std::string& number) const;
  [[nodiscard]] std::string operator[](int number) const;
  /// The view whose register r is this one's move_bits(r, map) + first.
  [[nodiscard]] Registers renumbered(const BitMap& map, int first = 0) const;
};

}  // namespace weft::jit::cuda
