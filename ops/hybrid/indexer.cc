#include "weft/ops/hybrid/indexer.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "weft/jit/launch.h"

namespace weft::ops {
namespace {

using namespace dsl;

struct ScoreTile {
  int64_t side = 0;
  int64_t d = 0;
  int warps = 4;

  bool operator==(const ScoreTile&) const = default;
};

/// Integers in the order of the floats, and above 0, which stands for no entry.
Tile rank_of(const Tile& score) {
  const Tile bits = score.bitcast(i32);
  return maximum((bits ^ ((bits >> 31) | INT32_MIN)).bitcast(u32), 1);
}

/// ranks [chunk,entries], in the tiles that some token can see. A positive factor would not change their
/// order, so the scores are not scaled.
void rank_entries(In q, In keys, In weights, In positions, In starts, Scalar first, Scalar ratio, Out ranks,
                  const ScoreTile& c) {
  for (const std::array<Scalar, 2> origin : tiles(q.size(0), c.side, keys.size(0), c.side).warps(c.warps)) {
    const Scalar& m = origin[0];
    const Scalar& n = origin[1];
    const Scalar lowest = visible_entries(first + m, positions, ratio).begin;
    when((n + c.side > lowest) & (n < (first + m + c.side) / ratio), [&] {
      const Tile entries = keys.load({n, 0}, {c.side, c.d});
      Tile scores = zeros({c.side, c.side});
      for (const Scalar head : range(q.size(1)).pipelined(3)) {
        const Tile queries = q.select(1, head).load({m, 0}, {c.side, c.d});
        const Tile weight = weights.select(1, head).load({m}, {c.side}).column();
        scores += weight * maximum(dot(queries, entries.transposed()), 0.0F);
      }
      ranks.store({m, n}, where(starts.load({n}, {c.side}, -1) >= 0, rank_of(scores), 0));
    });
  }
}

/// Finds the k-th best rank of a row bit by bit, and then takes the entries that reach it.
void select_best(In ranks, In positions, std::optional<In> valid, Scalar first, Scalar ratio, Out selected,
                 int64_t width) {
  const Scalar k = selected.size(1);
  for (const Scalar i : grid(ranks.size(0)).warps(1)) {
    const Segment visible = visible_entries(first + i, positions, ratio);
    const Scalar end = where(unless_hidden(first + i, valid) < 0, visible.begin, visible.end);
    const auto for_each_tile = [&](const std::function<void(const Tile& entry, const Tile& rank)>& body) {
      for (const Scalar n : range(visible.begin / width * width, end, width)) {
        const Tile entry = n + iota(width);
        body(entry, where((entry >= visible.begin) & (entry < end), ranks[i].load({n}, {width}), 0));
      }
    };
    const auto count_above = [&](const Scalar& bar) {
      Tile counts = zeros({width}, i32);
      for_each_tile([&](const Tile& /*entry*/, const Tile& rank) { counts += (rank > bar).to(i32); });
      return sum(counts);
    };

    // The cut is the highest rank that k entries reach, or 0 if there are fewer.
    Scalar cut = zeros({}, u32);
    for (const Scalar bit : range(where(end - visible.begin > k, 32, 0))) {
      const Scalar trial = cut | (full({}, 1, u32) << (31 - bit).to(u32));
      cut = where(count_above(trial - 1) >= k, trial, cut);
    }

    Scalar ties_left = (k - count_above(cut)).to(i32);
    Scalar taken = 0;
    for_each_tile([&](const Tile& entry, const Tile& rank) {
      const Tile ties = (rank == cut) & (rank > 0);
      const Tile takes = (rank > cut) | (ties & (cumsum(ties.to(i32), 0) <= ties_left));
      selected[i].store_at({where(takes, taken + cumsum(takes.to(i32), 0) - 1, -1)}, entry);
      ties_left -= sum(ties.to(i32));
      taken += sum(takes.to(i32));
    });
    for (const Scalar slot : range(taken, k, width)) selected[i].store({slot}, full({width}, -1, i32));
  }
}

ScoreTile score_tile(const Tensor& q) {
  const DeviceInfo& device = q.device().info();
  const int64_t d = std::max<int64_t>(next_power_of_two(q.size(2)), 16);
  if (device.kind != DeviceKind::cuda || !is_half(q.dtype())) return {.side = 32, .d = d};
  if (device.cuda_generation == 90 && d <= 128) return {.side = 128, .d = d, .warps = 8};
  return {.side = 64, .d = d};
}

}  // namespace

KeyChoice check_indexer(Check& check, const IndexerInput& in, KeyChoice choice) {
  choice.window = 0;
  check.present("entries", choice.entries.starts);
  check_queries_and_keys(check, in.q, in.keys, choice);
  check.floats("weights", in.weights, {in.q.size(0), in.q.size(1)});
  return choice;
}

Tensor select_entries(const IndexerInput& in, const KeyChoice& choice, int64_t k) {
  Check check("select_entries");
  check_indexer(check, in, choice);
  check.positive("k", static_cast<double>(k));

  const Device device = in.q.device();
  const int64_t count = in.q.size(0);
  const int64_t ratio = choice.entries.compression.ratio;
  const Tensor& positions = choice.tokens.layout.positions();
  const int64_t columns = round_up(choice.entries.count() + 1, 4);
  const int64_t chunk = chunk_tokens(device, choice.workspace, columns * size_of(u32));
  Tensor selected = Tensor::empty({count, k}, i32, device);
  for (int64_t first = 0; first < count; first += chunk) {
    const auto part = [&](const Tensor& x) { return x.slice(0, first, std::min(first + chunk, count)); };
    const Tensor ranks = Tensor::empty({part(selected).size(0), columns}, u32, device);
    launch(rank_entries, part(in.q), in.keys, part(in.weights), positions, choice.entries.starts,
           choice.first_query + first, ratio, ranks, score_tile(in.q));
    launch(select_best, ranks, positions, choice.tokens.valid, choice.first_query + first, ratio,
           part(selected), device.is_cuda() ? 512 : 32);
  }
  return selected;
}

}  // namespace weft::ops
