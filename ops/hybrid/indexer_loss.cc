#include "weft/ops/hybrid/indexer_loss.h"

#include <array>
#include <cmath>
#include <functional>
#include <numbers>

#include "weft/jit/launch.h"
#include "weft/ops/hybrid/key_gradients.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr int64_t kRun = 64;

enum class HeadTerm : uint8_t {
  probability,    ///< exp2(scale · q·key - of_head)
  weighted_relu,  ///< scale · of_head · relu(q·key)
};

/// sums [chunk,head tiles,slots]: each key's terms, summed over a tile of heads.
void sum_over_heads(In q, In table, In of_heads, In rows, In counts, Scalar scale, Out sums, HeadTerm term,
                    const ListConfig& c) {
  const bool relu = term == HeadTerm::weighted_relu;
  for (const std::array<Scalar, 2> origin : token_heads(q, c)) {
    const Scalar& token = origin[0];
    const Scalar& head = origin[1];
    const Tile queries = q[token].load({head, 0}, {c.heads, c.d});
    const Tile of_head = of_heads[token].load({head}, {c.heads}, relu ? 0.0F : kInfinity).column();
    for_each_step(rows, counts, table, token, c, [&](const KeyStep& step) {
      const Tile products = dot(queries, step.keys.transposed()) * scale;
      const Tile terms = relu ? of_head * maximum(products, 0.0F) : exp2(products - of_head);
      sums[token].store({head / c.heads, step.slot}, sum(terms, 0));
    });
  }
}

/// The two distributions over one query's entries.
class Distributions {
 public:
  using Body = std::function<void(const Scalar& slot, const Tile& target, const Tile& log_predicted)>;

  Distributions(const In& masses, const In& scores, const In& rows, const In& counts, const Scalar& token)
      : masses_(masses[token]), scores_(scores[token]), rows_(rows[token]), count_(counts.at({token})) {
    Tile mass = zeros({kRun});
    Tile top = full({kRun}, -kInfinity);
    for (const Scalar slot : range(0, count_, kRun)) {
      mass += load(masses_, slot, 0);
      top = maximum(top, load(scores_, slot, -kInfinity));
    }
    mass_ = sum(mass);
    const Scalar peak = max(top);
    Tile total = zeros({kRun});
    for (const Scalar slot : range(0, count_, kRun)) total += exp(load(scores_, slot, -kInfinity) - peak);
    log_sum_ = peak + log(sum(total));
  }

  [[nodiscard]] Scalar has_mass() const { return mass_ > 0; }

  /// Without mass, the tiles mean nothing.
  void for_each_run(const Body& body) const {
    for (const Scalar slot : range(0, count_, kRun))
      body(slot, load(masses_, slot, 0) / mass_, load(scores_, slot, -kInfinity) - log_sum_);
  }

 private:
  [[nodiscard]] Tile load(const In& sums, const Scalar& slot, float absent) const {
    Tile total = zeros({kRun});
    for (const Scalar part : range(sums.size(0))) total += sums[part].load({slot}, {kRun});
    return where(rows_.load({slot}, {kRun}, -1) >= 0, total, absent);
  }

  In masses_;
  In scores_;
  In rows_;
  Scalar count_;
  Scalar mass_ = 0.0F;
  Scalar log_sum_ = 0.0F;
};

void divergences(In masses, In scores, In rows, In counts, Out losses, Out counted) {
  for (const Scalar token : grid(rows.size(0)).warps(1)) {
    const Distributions both(masses, scores, rows, counts, token);
    Tile loss = zeros({kRun});
    both.for_each_run([&](const Scalar& /*slot*/, const Tile& target, const Tile& log_predicted) {
      // Below this the logarithm may see a zero, and the term is far too small to count.
      constexpr float kNegligible = 1e-30F;
      loss += where(target > kNegligible, target * (log(target) - log_predicted), 0.0F);
    });
    losses.store_at({token}, where(both.has_mass(), sum(loss), 0.0F));
    counted.store_at({token}, both.has_mass());
  }
}

void divergences_backward(In masses, In scores, In rows, In counts, In dlosses, Out dscores) {
  for (const Scalar token : grid(rows.size(0)).warps(1)) {
    const Distributions both(masses, scores, rows, counts, token);
    both.for_each_run([&](const Scalar& slot, const Tile& target, const Tile& log_predicted) {
      dscores[token].store({slot},
                           where(both.has_mass(), dlosses.at({token}) * (exp(log_predicted) - target), 0.0F));
    });
  }
}

Segment document_of(const In& boundaries, const Scalar& number) {
  return {boundaries.at({number}), boundaries.at({number + 1})};
}

void document_means(In token_losses, In counted, In boundaries, Out losses, Out shares) {
  for (const Scalar number : grid(losses.size(0)).warps(1)) {
    const Segment document = document_of(boundaries, number);
    const Scalar length = document.end - document.begin;
    Tile total = zeros({kRun});
    Tile count = zeros({kRun}, i32);
    for (const Scalar token : range(0, length, kRun)) {
      total += token_losses.slice(document).load({token}, {kRun});
      count += counted.slice(document).load({token}, {kRun});
    }
    const Scalar share = 1.0F / maximum(sum(count), 1).to(f32);
    losses.store_at({number}, sum(total) * share);
    for (const Scalar token : range(0, length, kRun))
      shares.slice(document).store({token}, counted.slice(document).load({token}, {kRun}) * share);
  }
}

void document_means_backward(In dlosses, In shares, In boundaries, Out dtoken_losses) {
  for (const Scalar number : grid(dlosses.size(0)).warps(1)) {
    const Segment document = document_of(boundaries, number);
    for (const Scalar token : range(0, document.end - document.begin, kRun)) {
      dtoken_losses.slice(document).store(
          {token}, dlosses.at({number}) * shares.slice(document).load({token}, {kRun}));
    }
  }
}

/// Also keeps the gradients of q·key, from which the keys get theirs.
void index_scores_backward(In dscores, In q, In table, In weights, In rows, In counts, Scalar scale, Out dq,
                           Out dweights, Out dproducts, const ListConfig& c) {
  for (const std::array<Scalar, 2> origin : token_heads(q, c)) {
    const Scalar& token = origin[0];
    const Scalar& head = origin[1];
    const Tile queries = q[token].load({head, 0}, {c.heads, c.d});
    const Tile weight = weights[token].load({head}, {c.heads}).column();
    Tile dweight = zeros({c.heads, c.step});
    Tile acc = zeros({c.heads, c.d});
    for_each_step(rows, counts, table, token, c, [&](const KeyStep& step) {
      const Tile dscore = where(step.present, dscores[token].load({step.slot}, {c.step}) * scale, 0.0F);
      const Tile products = dot(queries, step.keys.transposed());
      dweight += dscore * maximum(products, 0.0F);
      const Tile dproduct = where(products > 0, dscore * weight, 0.0F).to(q.dtype());
      dproducts[token].store({head, step.slot}, dproduct);
      acc = dot(dproduct, step.keys, acc);
    });
    dq[token].store({head, 0}, acc);
    dweights[token].store({head}, sum(dweight, 1).reshape({c.heads}));
  }
}

float inverse_root(int64_t size) { return 1 / std::sqrt(static_cast<float>(size)); }

/// The target's choice without its window.
KeyChoice checked_entries(Check& check, const IndexerInput& in, const AttentionTarget& target) {
  check_queries_and_keys(check, target.q, target.keys, target.choice);
  check.tensor("log_sum", target.log_sum, {target.q.size(0), target.q.size(1)}, f32);
  check.within("first_query", static_cast<double>(target.choice.first_query), 0, 0);
  return check_indexer(check, in, target.choice);
}

/// Calls `body` for each chunk with what attention gave to each entry, and the indexer's scores.
void compare_chunks(
    const IndexerInput& in, const AttentionTarget& target, const KeyChoice& choice,
    const std::function<void(const KeyLists&, const Tensor& masses, const Tensor& scores)>& body) {
  const Tensor entries = target.keys.slice(0, target.choice.first_entry_row(), target.choice.table_rows());
  const int64_t slot_bytes = (target.q.size(1) + in.q.size(1) + in.q.size(2)) * size_of(in.q.dtype());
  for_each_chunk(choice, slot_bytes, [&](const KeyLists& lists) {
    const auto sum = [&](const Tensor& q, const Tensor& table, const Tensor& of_heads, float scale,
                         HeadTerm term) {
      const ListConfig c = list_config(q, /*held=*/1);
      Tensor sums = lists.for_heads(ceil_div(q.size(1), c.heads), f32);
      launch(sum_over_heads, lists.part(q), table, lists.part(of_heads), lists.rows, lists.counts, scale,
             sums, term, c);
      return sums;
    };
    body(lists,
         sum(target.q, entries, target.log_sum, inverse_root(target.q.size(2)) * std::numbers::log2e_v<float>,
             HeadTerm::probability),
         sum(in.q, in.keys, in.weights, inverse_root(in.q.size(1) * in.q.size(2)), HeadTerm::weighted_relu));
  });
}

Tensor upload_boundaries(const PackedLayout& layout) {
  return Tensor::from_integers(layout.boundaries(), {std::ssize(layout.boundaries())}, i32,
                               layout.positions().device());
}

}  // namespace

IndexerLoss indexer_loss(const IndexerInput& in, const AttentionTarget& target) {
  Check check("indexer_loss");
  const KeyChoice choice = checked_entries(check, in, target);
  const Device device = in.q.device();
  const Tensor token_losses = Tensor::empty({in.q.size(0)}, f32, device);
  const Tensor counted = Tensor::empty({in.q.size(0)}, i32, device);
  compare_chunks(in, target, choice, [&](const KeyLists& lists, const Tensor& masses, const Tensor& scores) {
    launch(divergences, masses, scores, lists.rows, lists.counts, lists.part(token_losses),
           lists.part(counted));
  });
  const Tensor boundaries = upload_boundaries(choice.tokens.layout);
  IndexerLoss loss{Tensor::empty({boundaries.size(0) - 1}, f32, device),
                   Tensor::empty(token_losses.shape(), f32, device)};
  launch(document_means, token_losses, counted, boundaries, loss.losses, loss.shares);
  return loss;
}

IndexerInput indexer_loss_backward(const Tensor& dlosses, const IndexerInput& in,
                                   const AttentionTarget& target, const IndexerLoss& loss) {
  Check check("indexer_loss_backward");
  const KeyChoice choice = checked_entries(check, in, target);
  const Tensor boundaries = upload_boundaries(choice.tokens.layout);
  check.tensor("dlosses", dlosses, {boundaries.size(0) - 1}, f32);
  check.tensor("shares", loss.shares, {in.q.size(0)}, f32);

  const Device device = in.q.device();
  const Tensor dtoken_losses = Tensor::empty(loss.shares.shape(), f32, device);
  launch(document_means_backward, dlosses, loss.shares, boundaries, dtoken_losses);
  IndexerInput gradients{Tensor::empty(in.q.shape(), in.q.dtype(), device),
                         Tensor::zeros(in.keys.shape(), f32, device),
                         Tensor::empty(in.weights.shape(), in.weights.dtype(), device)};
  compare_chunks(in, target, choice, [&](const KeyLists& lists, const Tensor& masses, const Tensor& scores) {
    const Tensor dscores = Tensor::empty(lists.rows.shape(), f32, device);
    launch(divergences_backward, masses, scores, lists.rows, lists.counts, lists.part(dtoken_losses),
           dscores);
    const KeyTerm term{lists.for_heads(in.q.size(1), in.q.dtype()), lists.part(in.q)};
    launch(index_scores_backward, dscores, term.vectors, in.keys, lists.part(in.weights), lists.rows,
           lists.counts, inverse_root(in.q.size(1) * in.q.size(2)), lists.part(gradients.q),
           lists.part(gradients.weights), term.weights, list_config(in.q, /*held=*/2));
    add_key_gradients(lists, term, {}, gradients.keys);
  });
  return gradients;
}

}  // namespace weft::ops
