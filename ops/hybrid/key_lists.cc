#include "weft/ops/hybrid/key_lists.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/jit/launch.h"

namespace weft::ops {

using namespace dsl;

namespace {

/// Chunks and lists are multiples of this, so that every chunk is aligned as the first is.
constexpr int64_t kAlignment = 8;

/// A list has the window's tokens, the latest first, and then the entries.
void list_keys_kernel(const In& positions, const std::optional<In>& valid, const std::optional<In>& starts,
                      const std::optional<In>& selected, const Out& rows, const Out& counts,
                      const Scalar& first, const Scalar& window, const Scalar& ratio,
                      const Scalar& first_entry_row) {
  constexpr int64_t kSlots = 64;
  for (const Scalar i : grid(rows.size(0)).warps(1)) {
    const Scalar token = first + i;
    const Scalar recent = minimum(positions.at({token}) + 1, window);
    const Segment visible = starts ? visible_entries(token, positions, ratio) : Segment{0, 0};
    const Scalar seen = visible.end - visible.begin;
    const Scalar count = where(unless_hidden(token, valid) < 0, 0,
                               recent + (selected ? minimum(seen, selected->size(1)) : seen));
    for (const Scalar n : range(0, rows.size(1), kSlots)) {
      const Tile slot = n + iota(kSlots);
      Tile row = unless_hidden(token - slot, valid);
      if (starts) {
        const Tile entry = selected ? selected->at({i, slot - recent}, -1) : visible.begin + slot - recent;
        row = where(slot < recent, row, where(starts->at({entry}, -1) >= 0, first_entry_row + entry, -1));
      }
      rows[i].store({n}, where(slot < count, row, -1));
    }
    counts.store_at({i}, count);
  }
}

int64_t slot_count(const KeyChoice& choice) {
  const int64_t longest = choice.tokens.layout.longest();
  int64_t entries = choice.entries.count() > 0 ? longest / choice.entries.compression.ratio : 0;
  if (choice.selected.defined()) entries = std::min(entries, choice.selected.size(1));
  return round_up(std::max<int64_t>(std::min(choice.window, longest) + entries, 1), kAlignment);
}

}  // namespace

int64_t chunk_tokens(Device device, int64_t workspace, int64_t bytes) {
  // A GPU needs several tokens for each processor, and a CPU gains from scratch that stays in its cache.
  if (workspace == 0) workspace = device.is_cuda() ? int64_t{1} << 30 : int64_t{1} << 23;
  return round_up(ceil_div(workspace, bytes), kAlignment);
}

Tensor KeyLists::for_heads(int64_t heads, DType dtype) const {
  return Tensor::empty({rows.size(0), heads, rows.size(1)}, dtype, rows.device());
}

void for_each_chunk(const KeyChoice& choice, int64_t slot_bytes,
                    const std::function<void(const KeyLists&)>& body) {
  const Tensor& positions = choice.tokens.layout.positions();
  const Device device = positions.device();
  const int64_t slots = slot_count(choice);
  const int64_t chunk = chunk_tokens(device, choice.workspace, slots * (slot_bytes + size_of(i32)));
  for (int64_t first = 0; first < choice.queries(); first += chunk) {
    const int64_t tokens = std::min(chunk, choice.queries() - first);
    const KeyLists lists{first, Tensor::empty({tokens, slots}, i32, device),
                         Tensor::empty({round_up(tokens, kAlignment)}, i32, device)};
    launch(list_keys_kernel, positions, choice.tokens.valid, choice.entries.starts,
           choice.selected.defined() ? lists.part(choice.selected) : Tensor(), lists.rows, lists.counts,
           choice.first_query + first, choice.window, choice.entries.compression.ratio,
           choice.first_entry_row());
    body(lists);
  }
}

void check_queries_and_keys(Check& check, const Tensor& q, const Tensor& table, const KeyChoice& choice) {
  check_tokens(check, choice.tokens);
  check.within("first_query", static_cast<double>(choice.first_query), 0,
               static_cast<double>(choice.tokens.layout.tokens()));
  check.floats("q", q, {choice.queries(), Check::kAny, Check::kAny});
  check.tensor("keys", table, {choice.table_rows(), q.size(2)}, q.dtype());
  check.within("window", static_cast<double>(choice.window), 0, INT32_MAX);
  check.within("workspace", static_cast<double>(choice.workspace), 0, kInfinity);
  if (choice.selected.defined())
    check.tensor("selected", choice.selected, {choice.queries(), Check::kAny}, i32);
  if (q.size(1) < 1 || q.size(2) < 1 || q.size(2) > kMaxKeyWidth) {
    throw ShapeError(
        check.message(absl::StrCat("q has shape ", to_string(q.shape()), ", needs a head or more, of 1 to ",
                                   kMaxKeyWidth, " channels")));
  }
}

ListConfig list_config(const Tensor& q, int held) {
  const DeviceInfo& device = q.device().info();
  const int64_t heads = next_power_of_two(q.size(1));
  const int64_t d = std::max<int64_t>(next_power_of_two(q.size(2)), 16);
  if (device.kind != DeviceKind::cuda) return {.heads = std::min<int64_t>(heads, 32), .step = 32, .d = d};
  if (!is_half(q.dtype())) return {.heads = d > 128 ? 8 : 16, .step = 16, .d = d};
  if (device.cuda_generation == 90 && heads >= 64) {
    // Two warpgroups each keep half of the widest heads' channels.
    return {.heads = 64,
            .step = d * held > 512 ? 32 : 64,
            .d = d,
            .schedule = {.warps = d > 128 ? 8 : 4, .persistent = d > 128}};
  }
  return {.heads = std::clamp<int64_t>(heads, 16, d > 128 ? 16 : 64), .step = d > 64 ? 32 : 64, .d = d};
}

Grid<std::array<Scalar, 2>> token_heads(const In& q, const ListConfig& c, Location location) {
  const Scalar groups = ceil_div(q.size(1), c.heads);
  const auto decode = [=](const Scalar& i) { return std::array{i / groups, i % groups * c.heads}; };
  return Grid<std::array<Scalar, 2>>(q.size(0) * groups, q.size(0) * groups, decode, location)
      .scheduled(c.schedule);
}

void for_each_step(const In& rows, const In& counts, const In& table, const Scalar& token,
                   const ListConfig& c, const std::function<void(const KeyStep&)>& body) {
  for (const Scalar slot : range(0, counts.at({token}), c.step).pipelined(2)) {
    const Tile row = rows[token].load({slot}, {c.step}, -1);
    body({slot, row >= 0, table.load({row, 0}, {c.step, c.d})});
  }
}

}  // namespace weft::ops
