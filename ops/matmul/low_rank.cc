#include "weft/ops/matmul/low_rank.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "weft/jit/tune/tuner.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/matmul/tiling.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// An instance has c.m rows, and c.n of each term's rank.
void project_rows_kernel(In x, std::optional<In> sources, std::optional<In> list,
                         const std::vector<TermViews<Out, In>>& terms, Scalar rank, const GemmConfig& c) {
  for (auto [group, rows, m, j] : row_tiles(list, x.size(0), rank, c)) {
    const GroupRows left(x, sources, rows);
    const Tile at = left.index(m, c.m);
    Tiles sums(terms.size(), zeros({c.m, c.n}));
    for (Scalar k : range(0, x.size(1), c.k).pipelined(c.stages)) {
      const Tile wide = left.load({at, k}, {c.m, c.k});
      Tiles factors;
      for (const auto& term : terms)
        factors.push_back(term.factor[group].load({j, k - term.first}, {c.n, c.k}));
      for (size_t i = 0; i < terms.size(); ++i) sums[i] = dot(wide, factors[i].transposed(), sums[i]);
    }
    for (size_t i = 0; i < terms.size(); ++i)
      terms[i].thin.slice(rows).store({m, j}, sums[i] * terms[i].scale);
  }
}

/// An instance has c.m columns and c.n of each term's rank, and sums over one of `groups` groups of rows.
/// Without `by_length`, those are runs of `run` rows.
void factor_gradients_kernel(In x, std::optional<In> sources, std::optional<In> by_length,
                             const std::vector<TermViews<In, InOut>>& terms, Scalar groups, Scalar run,
                             Scalar rank, const GemmConfig& c) {
  for (auto [place, across, deep] :
       grid(groups, ceil_div(x.size(1), c.m), ceil_div(rank, c.n)).scheduled(c.schedule)) {
    const Scalar group = by_length ? by_length->at({place, 0}) : place;
    const Segment rows = by_length ? Segment{by_length->at({place, 1}), by_length->at({place, 2})}
                                   : Segment{place * run, (place + 1) * run};
    const GroupRows left(x, sources, rows);
    const Scalar m = across * c.m;
    const Scalar j = deep * c.n;
    Tiles sums(terms.size(), zeros({c.m, c.n}));
    for (Scalar k : range(0, terms[0].thin.slice(rows).size(0), c.k).pipelined(c.stages)) {
      const Tile wide = left.load({left.index(k, c.k), m}, {c.k, c.m});
      Tiles thin;
      for (const auto& term : terms) thin.push_back(term.thin.slice(rows).load({k, j}, {c.k, c.n}));
      for (size_t i = 0; i < terms.size(); ++i) sums[i] = dot(wide.transposed(), thin[i], sums[i]);
    }
    for (size_t i = 0; i < terms.size(); ++i)
      deposit(terms[i].factor[group], {j, m - terms[i].first}, sums[i].transposed(), terms[i].accumulate);
  }
}

/// The first is the default. Memory bounds both kernels, so a GPU gets small blocks with many loads in
/// flight.
std::vector<GemmConfig> thin_configs(const Tensor& wide, int64_t rank) {
  const int64_t n = std::min<int64_t>(next_power_of_two(rank), 32);
  if (!wide.device().is_cuda()) return {{.m = 64, .n = n, .k = 128}};
  if (!is_half(wide.dtype())) return {{.m = 64, .n = n, .k = 16, .stages = 3}};
  std::vector<GemmConfig> configs;
  for (const int64_t m : {64, 128}) {
    for (const int64_t k : {64, 128}) {
      for (const int stages : {4, 8}) {
        configs.push_back({.m = m,
                           .n = n,
                           .k = k,
                           .stages = stages,
                           .schedule = {.warps = static_cast<int>(m / 16), .persistent = true}});
      }
    }
  }
  return configs;
}

int64_t largest_rank(const LowRankTerms& terms) {
  int64_t rank = 0;
  for (const LowRankTerm& term : terms) rank = std::max(rank, term.thin.size(1));
  return rank;
}

/// Runs `operate` with the best configuration. `written` is the tensor of each term that it writes.
void run_thin(const char* name, const GemmRows& rows, const LowRankTerms& terms,
              Tensor LowRankTerm::* written,
              const std::function<void(const GemmConfig&, const LowRankTerms&)>& operate) {
  const int64_t rank = largest_rank(terms);
  tune::Problem problem{name,
                        {terms[0].factor.size(0), rows.matrix.size(1), rank},
                        {rows.count()},
                        {rows.matrix, rows.sources}};
  for (const LowRankTerm& term : terms) {
    problem.outputs.push_back(term.*written);
    problem.operations += gemm_flops(rows.count(), term.factor.size(1), term.factor.size(2));
  }
  tune::run(problem, thin_configs(rows.matrix, rank), [&](const GemmConfig& c, const tune::Tensors& to) {
    LowRankTerms own = terms;
    for (size_t i = 0; i < own.size(); ++i) own[i].*written = to[i];
    operate(c, own);
  });
}

/// A dense sum has few tiles, so it is cut into runs of rows that fill the device (split-K).
void dense_factor_gradients(const Tensor& x, const LowRankTerms& terms, const GemmConfig& c) {
  constexpr int64_t kShortestRun = 1024;
  const int64_t rows = x.size(0);
  const int64_t wanted = 2 * x.device().info().processors / std::max<int64_t>(ceil_div(x.size(1), c.m), 1);
  const int64_t runs = x.device().is_cuda() ? std::max<int64_t>(1, std::min(wanted, rows / kShortestRun)) : 1;
  const auto sum_into = [&](const LowRankTerms& to) {
    launch(factor_gradients_kernel, x, Tensor(), Tensor(), to, runs, ceil_div(rows, runs * c.k) * c.k,
           largest_rank(terms), c);
  };
  if (runs == 1) return sum_into(terms);

  // Partial sums lie in memory as their total does.
  const auto oriented = [](const Tensor& stack, const Tensor& total) {
    return total.is_contiguous() ? stack : stack.transposed();
  };
  LowRankTerms partials = terms;
  for (LowRankTerm& term : partials) {
    const Tensor total = oriented(term.factor, term.factor);
    term.factor = oriented(Tensor::empty({runs, total.size(1), total.size(2)}, f32, x.device()), term.factor);
    term.accumulate = false;
  }
  sum_into(partials);
  for (size_t i = 0; i < terms.size(); ++i) {
    const Tensor& total = terms[i].factor;
    sum_leading(oriented(partials[i].factor, total),
                {oriented(total, total).select(0, 0), terms[i].accumulate});
  }
}

}  // namespace

LowRankTerms project_rows(const GemmRows& rows, LowRankTerms terms) {
  if (terms.empty()) return terms;
  const Tensor& x = rows.matrix;
  for (LowRankTerm& term : terms) {
    term.thin = Tensor::empty({rows.count(), ceil_div(term.factor.size(1), kRankStep) * kRankStep}, x.dtype(),
                              x.device());
  }
  run_thin("lora_project", rows, terms, &LowRankTerm::thin, [&](const GemmConfig& c, const LowRankTerms& to) {
    launch(project_rows_kernel, x, rows.sources, rows.tiles(c), to, largest_rank(to), c);
  });
  return terms;
}

void factor_gradients(const GemmRows& rows, const LowRankTerms& terms) {
  if (terms.empty()) return;
  run_thin("lora_gradients", rows, terms, &LowRankTerm::factor,
           [&](const GemmConfig& c, const LowRankTerms& to) {
             if (!rows.grouped()) return dense_factor_gradients(rows.matrix, to, c);
             launch(factor_gradients_kernel, rows.matrix, rows.sources, GroupLists::by_length(rows.groups),
                    to, rows.groups.count(), 0, largest_rank(to), c);
           });
}

LowRankTerms from_column(LowRankTerms terms, int64_t first) {
  for (LowRankTerm& term : terms) term.first -= first;
  return terms;
}

void add_terms(Tile& acc, const std::vector<TermIn>& terms, const GemmConfig& c, const TermLoader& load) {
  // Loads that stand together share a pipeline stage, so as many come before their dots as fit in one.
  std::vector<Pair> stage;
  int64_t filled = 0;
  const auto multiply = [&] {
    for (const auto& [left, right] : std::exchange(stage, {})) acc = dot(left, right, acc);
    filled = 0;
  };
  for (const TermIn& term : terms) {
    const int64_t depth = std::min(next_power_of_two(term.rank), c.k);
    for (int64_t start = 0; start < term.rank; start += depth) {
      if (filled + depth > c.k) multiply();
      stage.push_back(load(term, start, depth));
      filled += depth;
    }
  }
  multiply();
}

void add_terms(Tile& acc, const std::vector<TermIn>& terms, const GemmConfig& c, const Scalar& group,
               const Scalar& row, const Scalar& column) {
  // Rows past the group's end are another group's, and reach only results that are not stored.
  add_terms(acc, terms, c, [&](const TermIn& term, int64_t start, int64_t depth) {
    return Pair{term.thin.load({row, start}, {c.m, depth}),
                term.factor[group].load({start, column - term.first}, {depth, c.n})};
  });
}

}  // namespace weft::ops
