#include "weft/jit/cpu/micro_kernel.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <vector>

#include "weft/jit/cpu/prefetch_queue.h"

namespace weft::jit::cpu {
namespace {

/// Six rows of a panel's width leave just enough registers for a row of B and an element of A. Tile
/// heights are powers of two, so blocks of four finish them.
constexpr int64_t kTallBlock = 6;
constexpr int64_t kShortBlock = 4;
constexpr int64_t kUnroll = 4;

class MicroKernel {
 public:
  MicroKernel(Builder& b, const Target& target, const Gemm& gemm)
      : b_(b),
        p_(gemm),
        width_(panel_width(target, gemm.n)),
        vector_{"float", static_cast<int>(std::min<int64_t>(target.lanes(), width_))},
        vectors_(width_ / vector_.lanes),
        front_(b.variable(b.load({"ptr"}, gemm.prefetch_front))) {}

  void write() {
    int64_t tall_rows = p_.m / kTallBlock * kTallBlock;
    while (tall_rows > 0 && (p_.m - tall_rows) % kShortBlock != 0) tall_rows -= kTallBlock;
    multiply_rows(0, tall_rows, kTallBlock);
    multiply_rows(tall_rows, p_.m, std::min(kShortBlock, p_.m));
    b_.store(b_.get(front_), p_.prefetch_front);
  }

 private:
  /// The rows of A stay in the first-level cache while the panels stream past them.
  void multiply_rows(int64_t begin, int64_t end, int64_t height) {
    if (begin == end) return;
    b_.loop(index(begin), index(end), height, [&](const Reg& row) {
      Regs a_rows;
      for (int64_t i = 0; i < height; ++i) a_rows.push_back(a_row(row, i));
      const Reg rows_used = b_.compare("icmp slt", row, p_.used_m);
      b_.loop(index(0), index(p_.n), width_, [&](const Reg& column) {
        const Reg used = b_.binary("and", rows_used, b_.compare("icmp slt", column, p_.used_n));
        const Reg panel = at(p_.packed_b, column, p_.k);
        multiply_block(a_rows, panel, b_.select(used, p_.used_k, index(0)),
                       b_.binary("add", b_.binary("mul", row, p_.n), column));
      });
    });
  }

  Reg a_row(const Reg& row, int64_t i) {
    if (p_.a_row_stride) return at(at(p_.a, row, *p_.a_row_stride), i * *p_.a_row_stride);
    return b_.load({"ptr"}, b_.offset(p_.a, "ptr", b_.binary("add", row, i)));
  }

  void multiply_block(const Regs& a_rows, const Reg& panel, const Reg& depth, const Reg& corner) {
    const auto element = [&](const Reg& tile, int64_t i) {
      return at(at(tile, corner, 1), i / vectors_ * p_.n + i % vectors_ * vector_.lanes);
    };
    std::vector<Builder::Variable> sums;
    for (int64_t i = 0; i < std::ssize(a_rows) * vectors_; ++i) {
      sums.push_back(b_.variable(p_.start.type.element == "ptr" ? b_.load(vector_, element(p_.start, i))
                                                                : b_.splat(p_.start, vector_.lanes)));
    }
    const int64_t unroll = std::min(kUnroll, p_.k);
    b_.loop(index(0), depth, unroll, [&](const Reg& k) {
      PrefetchQueue::prefetch_one(b_, front_, p_.prefetch_end);
      for (int64_t step = 0; step < unroll; ++step) add_term(sums, a_rows, panel, k, step);
    });
    for (int64_t i = 0; i < std::ssize(sums); ++i) b_.store(b_.get(sums[i]), element(p_.c, i));
  }

  /// Adds the outer product of column k + step of A and that row of B.
  void add_term(const std::vector<Builder::Variable>& sums, const Regs& a_rows, const Reg& panel,
                const Reg& k, int64_t step) {
    Regs b_row;
    for (int64_t v = 0; v < vectors_; ++v) {
      b_row.push_back(b_.load(vector_, at(at(panel, k, width_), step * width_ + v * vector_.lanes)));
    }
    auto sum = sums.begin();
    for (const Reg& row : a_rows) {
      const Reg address = at(at(row, k, p_.a_column_stride), step * p_.a_column_stride);
      const Reg factor = b_.splat(b_.load({"float"}, address), vector_.lanes);
      for (const Reg& part : b_row) {
        b_.set(*sum, b_.intrinsic("fmuladd", {factor, part, b_.get(*sum)}));
        ++sum;
      }
    }
  }

  Reg at(const Reg& pointer, int64_t count) { return b_.offset(pointer, "float", index(count)); }
  Reg at(const Reg& pointer, const Reg& count, int64_t stride) {
    return b_.offset(pointer, "float", b_.binary("mul nsw", count, stride));
  }

  Builder& b_;
  const Gemm& p_;
  int64_t width_;
  RegType vector_;
  int64_t vectors_;
  Builder::Variable front_;
};

}  // namespace

int64_t panel_width(const Target& target, int64_t n) {
  return std::min(n, int64_t{target.vector_registers} / 8 * target.lanes());
}

void multiply(Builder& caller, const Target& target, const Gemm& gemm) {
  Builder callee(caller.module());
  Gemm inside = gemm;
  Regs arguments;
  for (Reg* value : {&inside.a, &inside.packed_b, &inside.start, &inside.c, &inside.used_m, &inside.used_n,
                     &inside.used_k, &inside.prefetch_front, &inside.prefetch_end}) {
    arguments.push_back(*value);
    *value = callee.parameter(value->type.element);
  }
  MicroKernel(callee, target, inside).write();
  const std::string name = absl::StrCat("@dot", caller.module().functions.size());
  callee.finish("internal", name);
  caller.call(name, arguments);
}

}  // namespace weft::jit::cpu
