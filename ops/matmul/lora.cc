#include "weft/ops/matmul/lora.h"

#include <algorithm>
#include <utility>

#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/dropout.h"
#include "weft/ops/embedding/embedding.h"
#include "weft/ops/matmul/matmul.h"

namespace weft::ops {
namespace {

/// A dense adapter's matrix as that of one group.
Tensor stacked(const Tensor& matrix) { return matrix.rank() == 2 ? matrix.unsqueeze(0) : matrix; }

Tensor a_factor(const Lora& adapter, DType dtype) { return stacked(cast(adapter.a, dtype)); }
Tensor b_factor(const Lora& adapter, DType dtype) { return stacked(cast(adapter.b, dtype)).transposed(); }

bool any_dropout(const std::vector<Lora>& adapters) {
  return std::ranges::any_of(adapters, [](const Lora& adapter) { return adapter.dropout > 0; });
}

Tensor masked(const Tensor& rows, const Lora& adapter) {
  return adapter.dropout > 0 ? dropout(rows, adapter.dropout, adapter.seed) : rows;
}

/// Each adapter has its own mask for each of the R rows, so it reads its own copy of them.
GemmRows masked(const GemmRows& x, const Lora& adapter) {
  return {masked(x.sources.defined() ? embedding(x.matrix, x.sources) : x.matrix, adapter), x.groups};
}

}  // namespace

void check_adapters(Check& check, const std::vector<Lora>& adapters, const Shape& weights) {
  const auto shape = [&](int64_t rows, int64_t columns) {
    return weights.size() == 2 ? Shape{rows, columns} : Shape{weights[0], rows, columns};
  };
  for (const Lora& adapter : adapters) {
    check.floats("an adapter's a", adapter.a, shape(Check::kAny, weights.back()));
    check.positive("an adapter's rank", static_cast<double>(adapter.a.size(-2)));
    check.floats("an adapter's b", adapter.b, shape(Check::kAny, adapter.a.size(-2)));
    check.within("an adapter's first output", static_cast<double>(adapter.first_output), 0,
                 static_cast<double>(weights[weights.size() - 2] - adapter.b.size(-2)));
  }
}

LowRankTerms lora_forward(const GemmRows& x, const std::vector<Lora>& adapters) {
  const DType dtype = x.matrix.dtype();
  LowRankTerms terms;
  for (const Lora& adapter : adapters)
    terms.push_back({.factor = a_factor(adapter, dtype), .scale = adapter.scale});
  if (any_dropout(adapters)) {
    for (size_t i = 0; i < terms.size(); ++i)
      terms[i] = project_rows(masked(x, adapters[i]), {terms[i]}).front();
  } else {
    terms = project_rows(x, std::move(terms));
  }
  for (size_t i = 0; i < terms.size(); ++i)
    terms[i] = {terms[i].thin, b_factor(adapters[i], dtype), adapters[i].first_output};
  return terms;
}

LoraBackward::LoraBackward(GemmRows dy, std::vector<Lora> adapters)
    : dy_(std::move(dy)), adapters_(std::move(adapters)) {
  const DType dtype = dy_.matrix.dtype();
  for (const Lora& adapter : adapters_)
    terms_.push_back(
        {.factor = b_factor(adapter, dtype), .first = adapter.first_output, .scale = adapter.scale});
  terms_ = project_rows(dy_, std::move(terms_));
  for (size_t i = 0; i < terms_.size(); ++i) terms_[i] = {terms_[i].thin, a_factor(adapters_[i], dtype)};
}

bool LoraBackward::has_dropout() const { return any_dropout(adapters_); }

void LoraBackward::add_masked_terms(const Tensor& dx) const {
  if (!has_dropout()) return;
  for (size_t i = 0; i < terms_.size(); ++i) {
    const Tensor& a = terms_[i].factor;
    const Tensor v = terms_[i].thin.slice(1, 0, a.size(1));
    const Tensor term = dy_.grouped() ? grouped_matmul(v, a, dy_.groups) : matmul(v, a.select(0, 0));
    add_into(masked(term, adapters_[i]), {dx, /*accumulate=*/true});
  }
}

void LoraBackward::weight_gradients(const GemmRows& x, const LowRankTerms& forward,
                                    const std::vector<LoraDestinations>& out) const {
  LowRankTerms of_a;
  LowRankTerms of_b;
  for (size_t i = 0; i < adapters_.size(); ++i) {
    const auto& [da, db] = out.at(i);
    if (db.wanted()) {
      of_b.push_back({.thin = forward.at(i).thin,
                      .factor = stacked(db.tensor).transposed(),
                      .first = adapters_[i].first_output,
                      .accumulate = db.accumulate});
    }
    if (!da.wanted()) continue;
    of_a.push_back({.thin = terms_[i].thin, .factor = stacked(da.tensor), .accumulate = da.accumulate});
    if (has_dropout()) factor_gradients(masked(x, adapters_[i]), std::exchange(of_a, {}));
  }
  factor_gradients(dy_, of_b);
  factor_gradients(x, of_a);
}

}  // namespace weft::ops
