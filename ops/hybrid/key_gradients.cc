#include "weft/ops/hybrid/key_gradients.h"

#include <algorithm>
#include <array>
#include <optional>

#include "weft/ops/sort/counting_sort.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

struct TermTile {
  int64_t slots = 0;
  int64_t columns = 0;
  int64_t heads = 0;
  Schedule schedule;

  bool operator==(const TermTile&) const = default;
};

void key_terms_kernel(const In& weights, const In& vectors, const std::optional<In>& second_weights,
                      const std::optional<In>& second_vectors, const In& counts, const Out& terms,
                      const TermTile& c) {
  for (const auto [token, row, column] :
       grid(terms.size(0), ceil_div(terms.size(1), c.slots), ceil_div(terms.size(2), c.columns))
           .scheduled(c.schedule)) {
    const Scalar slot = row * c.slots;
    const Scalar channel = column * c.columns;
    const Scalar count = counts.at({token});
    Tile acc = zeros({c.slots, c.columns});
    for (const Scalar head : range(0, where(slot < count, vectors.size(1), 0), c.heads).pipelined(2)) {
      const auto add = [&](const In& left, const In& right) {
        acc = dot(left.load({head, slot}, {c.heads, c.slots}).transposed(),
                  right.load({head, channel}, {c.heads, c.columns}), acc);
      };
      add(weights[token], vectors[token]);
      if (second_weights && second_vectors) add((*second_weights)[token], (*second_vectors)[token]);
    }
    terms[token].slice({0, count}).store({slot, channel}, acc);
  }
}

/// runs[row] = the places [begin, end) that have this row among the sorted ones.
void mark_runs_kernel(const In& sorted, const Out& runs) {
  constexpr int64_t kPlaces = 512;
  for (const Scalar first : tiles(sorted.size(0), kPlaces)) {
    const Tile place = first + iota(kPlaces);
    const Tile row = sorted.at({place}, -1);
    runs.store_at({where(row != sorted.at({place - 1}, -1), row, -1), 0}, place);
    runs.store_at({where(row != sorted.at({place + 1}, -1), row, -1), 1}, place + 1);
  }
}

void add_runs_kernel(const In& terms, const In& sources, const In& runs, const InOut& dtable,
                     const RowTile& tile) {
  for (const std::array<Scalar, 2> origin :
       tiles(dtable.size(0), 1, dtable.size(1), tile.columns).warps(tile.warps)) {
    const In run = sources.slice({runs.at({origin[0], 0}), runs.at({origin[0], 1})});
    when(run.size(0) > 0, [&] {
      Tile total = zeros(tile.shape());
      for (const Scalar place : range(0, run.size(0), tile.rows))
        total += terms.load({run.load({place}, {tile.rows}, -1), origin[1]}, tile.shape());
      deposit(dtable, {origin[0], origin[1]}, sum(total, 0), /*accumulate=*/true);
    });
  }
}

TermTile term_tile(const Tensor& vectors) {
  const ListConfig c = list_config(vectors, /*held=*/1);
  if (c.schedule.persistent) return {.slots = 128, .columns = 256, .heads = c.heads, .schedule = c.schedule};
  const bool tensor_cores = vectors.device().is_cuda() && is_half(vectors.dtype());
  return {.slots = tensor_cores ? 64 : 32, .columns = std::min<int64_t>(c.d, 128), .heads = c.heads};
}

/// A GPU needs many rows under way, since a popular entry has a term from every token.
RowTile run_tile(Device device, int64_t width) {
  if (!device.is_cuda()) return {.rows = 4, .columns = next_power_of_two(width)};
  const int64_t columns = std::clamp<int64_t>(next_power_of_two(width), 16, 512);
  const int64_t warps = ceil_div(columns, 128);
  return {.rows = 2048 * warps / columns / (columns < 64 ? 4 : 1),
          .columns = columns,
          .warps = static_cast<int>(warps)};
}

}  // namespace

void add_key_gradients(const KeyLists& lists, const KeyTerm& term, const KeyTerm& second,
                       const Tensor& dtable) {
  const Device device = dtable.device();
  const int64_t width = dtable.size(1);
  const int64_t places = lists.rows.elements();
  const Tensor terms =
      Tensor::empty({lists.rows.size(0), lists.rows.size(1), width}, term.vectors.dtype(), device);
  launch(key_terms_kernel, term.weights, term.vectors, second.weights, second.vectors, lists.counts, terms,
         term_tile(term.vectors));

  // Slots without a key get the row just past the table.
  const SortedKeys sorted = sort_keys(lists.rows.reshape({places}), dtable.size(0));
  const Tensor runs = Tensor::zeros({dtable.size(0), 2}, i32, device);
  launch(mark_runs_kernel, sorted.keys, runs);
  launch(add_runs_kernel, terms.reshape({places, width}), sorted.sources, runs, dtable,
         run_tile(device, width));
}

}  // namespace weft::ops
