// Low-rank terms of a GEMM, as LoRA needs them: y = x·W + Σ thin·factor.
//
// A term joins the GEMM as one more step of its sum, [x thin]·[W; factor], so the result is written and
// rounded once. A factor may cover only some columns, as the adapter of q does in a fused q, k and v. Loads
// outside a view give zeros, so the kernels treat it as a matrix of the full width, and no such matrix is
// ever built. Two memory-bound kernels compute the rest, each for all terms in one pass over the wide
// operand: the thin matrices, and the factors' gradients.
#pragma once

#include <cstdint>
#include <functional>
#include <tuple>
#include <vector>

#include "weft/jit/launch.h"
#include "weft/ops/destination.h"
#include "weft/ops/matmul/grouped.h"
#include "weft/ops/matmul/tiling.h"

namespace weft::ops {

/// The depth of one step of the tensor cores.
constexpr int64_t kRankStep = 16;

struct LowRankTerm {
  /// [R,r'], where r' is r padded with zeros to a step of the tensor cores.
  Tensor thin;
  /// [G,r,n] with any strides, for the columns [first, first + n) of each of G groups.
  Tensor factor;
  int64_t first = 0;
  /// For `project_rows`.
  float scale = 1;
  /// For `factor_gradients`.
  bool accumulate = false;
};
using LowRankTerms = std::vector<LowRankTerm>;

/// Gives each term a new thin = scale·rows·factorᵀ. The factors have the rows' dtype.
LowRankTerms project_rows(const GemmRows& rows, LowRankTerms terms);

/// Stores or adds thinᵀ·rows into each term's factor, which has any float dtype.
void factor_gradients(const GemmRows& rows, const LowRankTerms& terms);

/// The same terms for a GEMM that computes only the columns from `first` on.
LowRankTerms from_column(LowRankTerms terms, int64_t first);

/// The GEMMs of matmul.h and grouped.h, with terms that the caller has checked.
void matmul_into(const Tensor& a, const Tensor& b, const LowRankTerms& terms, const Destination& out);
Tensor grouped_matmul(const GemmRows& x, const Tensor& w, const LowRankTerms& terms,
                      GroupedStrategy strategy = GroupedStrategy::automatic);

/// What is known of a term when a kernel is compiled.
struct TermConstants {
  int64_t rank;
  int64_t first;
  float scale;
  bool accumulate;

  bool operator==(const TermConstants&) const = default;
};

/// A term in a kernel. A vector of them is a parameter, for which `launch` takes LowRankTerms.
template <class Thin, class Factor>
struct TermViews : TermConstants {
  Thin thin;
  Factor factor;
};
using TermIn = TermViews<dsl::In, dsl::In>;

/// Loads the two operands of `dot` for `depth` of a term's rank, from `start`.
using TermLoader = std::function<dsl::Pair(const TermIn& term, int64_t start, int64_t depth)>;

/// In a kernel, after a GEMM's main loop: continues its sum, in steps no deeper than that loop's.
void add_terms(dsl::Tile& acc, const std::vector<TermIn>& terms, const GemmConfig& c, const TermLoader& load);

/// The usual case: `acc` is the tile of a group's result at that row, of all R, and that column.
void add_terms(dsl::Tile& acc, const std::vector<TermIn>& terms, const GemmConfig& c,
               const dsl::Scalar& group, const dsl::Scalar& row, const dsl::Scalar& column);

}  // namespace weft::ops

template <class Thin, class Factor>
struct weft::jit::Binding<std::vector<weft::ops::TermViews<Thin, Factor>>> {
  using Constant = std::vector<std::tuple<ops::TermConstants, int, int>>;

  static Constant bind(Call& call, const ops::LowRankTerms& terms) {
    Constant key;
    for (const auto& [thin, factor, first, scale, accumulate] : terms) {
      const int thin_parameter = Binding<Thin>::bind(call, thin);
      key.emplace_back(ops::TermConstants{thin.size(1), first, scale, accumulate}, thin_parameter,
                       Binding<Factor>::bind(call, factor));
    }
    return key;
  }

  static auto trace(const Constant& key) {
    std::vector<ops::TermViews<Thin, Factor>> terms;
    for (const auto& [constants, thin, factor] : key)
      terms.push_back({constants, Thin(thin), Factor(factor)});
    return terms;
  }
};
