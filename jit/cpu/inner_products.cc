#include "weft/jit/cpu/inner_products.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "weft/jit/cpu/arithmetic.h"
#include "weft/jit/cpu/expression.h"

namespace weft::jit::cpu {
namespace {

constexpr int64_t kMostRows = 4;

/// The sums of neighbouring lanes of `first`, followed by those of `second` if `lanes` has room for them.
Reg add_neighbours(Builder& b, const Reg& first, const Reg& second, int lanes) {
  std::vector<int> even(lanes);
  std::vector<int> odd(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    even[lane] = 2 * lane;
    odd[lane] = 2 * lane + 1;
  }
  const Reg left = b.shuffle(first, second, even);
  return b.binary("fadd", left, b.shuffle(first, second, odd));
}

/// Lane i of the result is the sum of all lanes of `vectors[i]`.
Reg sum_each(Builder& b, Regs vectors) {
  const auto count = static_cast<int>(vectors.size());
  for (int left = count / 2; left > 0; left /= 2) {
    for (int64_t i = 0; i < left; ++i)
      vectors[i] = add_neighbours(b, vectors[2 * i], vectors[2 * i + 1], vectors[0].type.lanes);
  }
  Reg sums = vectors[0];
  while (sums.type.lanes > count) sums = add_neighbours(b, sums, sums, sums.type.lanes / 2);
  return sums;
}

/// Positions are in the space [M,N,K] of all terms.
class InnerProducts {
 public:
  InnerProducts(Frame& frame, const ir::Op& dot)
      : frame_(frame),
        b_(frame.b),
        dot_(dot),
        space_{frame.type(dot.result()).shape[0], frame.type(dot.result()).shape[1],
               frame.type(dot.operands[0]).shape[1]},
        rows_(places_of(space_, 0)),
        columns_(places_of(space_, 1)),
        terms_(places_of(space_, 2)),
        lanes_(first(terms_, ir::log2_of(frame.target.lanes()))),
        // The sums take half of the registers.
        block_(first(columns_, ir::log2_of(frame.target.vector_registers / 2 / kMostRows))),
        result_(frame.home(dot.result())),
        a_(frame.allocate(ir::Type{f32, {space_[0], space_[2]}})),
        prefetch_end_(frame.prefetches->close(b_)),
        prefetch_front_(b_.variable(b_.load({"ptr"}, frame.prefetches->front()))) {}

  void write() {
    copy(frame_, dot_.operands[0], a_);
    for_each(b_, Position(space_), without(columns_, block_),
             [&](const Position& corner) { multiply_block(corner); });
    b_.store(b_.get(prefetch_front_), frame_.prefetches->front());
  }

 private:
  /// For each row of A, a vector of partial sums for each column of the block.
  using Sums = std::vector<std::vector<Builder::Variable>>;

  void multiply_block(const Position& corner) {
    Sums sums(space_[0]);
    for (auto& row : sums) {
      for (int column = 0; column < 1 << block_.size(); ++column)
        row.push_back(b_.variable(real({"float", frame_.target.lanes()}, 0)));
    }
    for_each(b_, corner.with_lanes(lanes_), without(terms_, lanes_),
             [&](const Position& terms) { add_terms(sums, terms); });
    for (int64_t row = 0; row < space_[0]; ++row) {
      Regs vectors;
      for (const Builder::Variable& sum : sums[row]) vectors.push_back(b_.get(sum));
      const Position at = in_matrix(corner.with_lanes(block_).with_constant(rows_, row), rows_, columns_);
      const Reg start = evaluate(frame_, dot_.operands[2], at);
      result_.write(b_, at, b_.binary("fadd", start, sum_each(b_, vectors)));
    }
  }

  void add_terms(const Sums& sums, const Position& terms) {
    const DType dtype = frame_.type(dot_.operands[1]).dtype;
    const int64_t bytes = int64_t{terms.lanes} * size_of(dtype) << block_.size();
    for (int64_t done = 0; done < bytes; done += PrefetchQueue::kLineBytes)
      PrefetchQueue::prefetch_one(b_, prefetch_front_, prefetch_end_);
    for (int column = 0; column < 1 << block_.size(); ++column) {
      const Position at = in_matrix(terms.with_constant(block_, column), terms_, columns_);
      const Reg right = cast(b_, evaluate(frame_, dot_.operands[1], at), dtype, f32);
      for (int64_t row = 0; row < space_[0]; ++row) {
        const Reg left = a_.read(b_, in_matrix(terms.with_constant(rows_, row), rows_, terms_));
        b_.set(sums[row][column], b_.intrinsic("fmuladd", {left, right, b_.get(sums[row][column])}));
      }
    }
  }

  static Position in_matrix(const Position& position, const Places& rows, Places columns) {
    columns.insert(columns.end(), rows.begin(), rows.end());
    return position.selected(columns);
  }

  Frame& frame_;
  Builder& b_;
  const ir::Op& dot_;
  Shape space_;
  Places rows_;
  Places columns_;
  Places terms_;
  Places lanes_;
  Places block_;
  Storage result_;
  Storage a_;
  Reg prefetch_end_;
  Builder::Variable prefetch_front_;
};

}  // namespace

bool suits_inner_products(const Frame& frame, const ir::Op& dot) {
  const std::optional<Storage> b = find_storage(frame, dot.operands[1]);
  const auto lane_bits = static_cast<size_t>(ir::log2_of(frame.target.lanes()));
  const Places lanes = first(places_of(frame.type(dot.operands[1]).shape, 0), lane_bits);
  return frame.type(dot.result()).shape[0] <= kMostRows && b && lanes.size() == lane_bits &&
         first(b->contiguous_places(), lane_bits) == lanes;
}

void emit_inner_products(Frame& frame, const ir::Op& dot) { InnerProducts(frame, dot).write(); }

}  // namespace weft::jit::cpu
