// The inner loops of `dot`: a block of the result stays in registers while a few rows of A meet one
// packed panel of B.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "weft/jit/cpu/builder.h"
#include "weft/jit/cpu/target.h"

namespace weft::jit::cpu {

/// The columns of one panel of B, for a GEMM with `n` columns. Packed, B is [n / width, k, width].
int64_t panel_width(const Target& target, int64_t n);

/// C [m,n] = start + A [m,k] · B [k,n], all in f32.
struct Gemm {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;

  /// The first element of A, or a table of pointers to its rows if there is no row stride.
  Reg a;
  std::optional<int64_t> a_row_stride;
  int64_t a_column_stride = 1;
  Reg packed_b;
  /// A pointer to a dense tile, which may be C itself, or one float for all elements.
  Reg start;
  Reg c;

  /// Rows of A, columns of B and terms from these on are zero, and are left out.
  Reg used_m;
  Reg used_n;
  Reg used_k;

  /// See PrefetchQueue.
  Reg prefetch_front;
  Reg prefetch_end;
};

/// Writes a function for the GEMM, so that it has all the registers, and calls it.
void multiply(Builder& caller, const Target& target, const Gemm& gemm);

}  // namespace weft::jit::cpu
