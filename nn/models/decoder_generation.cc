// The decoder's side of generation: its texts' caches, and the graph that replays a pass of one token for
// each.
//
// Such a pass differs from the last only in its ids, slots and positions, which lie in one tensor. All else
// that shapes it, such as the room in the caches and the splits of attention, follows from a bound on the
// texts' lengths that only doubles. So the graph holds until the bound or the number of texts changes.
#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "weft/jit/runtime/graph.h"
#include "weft/nn/models/decoder.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/embedding/embedding.h"

namespace weft::nn {

/// What a pass reads of its additions.
struct AddedTokens {
  enum Row : uint8_t { kIds, kSlots, kPositions, kRows };

  explicit AddedTokens(std::span<const LanguageModel::Addition> additions) {
    for (const auto& [slot, length, ids] : additions) {
      boundaries.push_back(boundaries.back() + std::ssize(ids));
      cached = std::max(cached, length);
      longest = std::max(longest, length + std::ssize(ids));
    }
    // Whole vectors keep each row aligned.
    width = round_up(count(), 4);
    numbers.resize(kRows * width);
    for (int64_t token = 0; const auto& [slot, length, ids] : additions) {
      for (int64_t i = 0; i < std::ssize(ids); ++i, ++token) {
        numbers[kIds * width + token] = ids[i];
        numbers[kSlots * width + token] = static_cast<int32_t>(slot);
        numbers[kPositions * width + token] = static_cast<int32_t>(length + i);
      }
    }
  }

  [[nodiscard]] int64_t count() const { return boundaries.back(); }
  [[nodiscard]] std::span<const std::byte> bytes() const { return std::as_bytes(std::span(numbers)); }
  [[nodiscard]] Tensor upload(Device device) const {
    return Tensor::from_bytes(bytes(), {kRows, width}, i32, device);
  }

  std::vector<int64_t> boundaries{0};
  /// The most tokens that any of the texts has before these, and with them.
  int64_t cached = 0;
  int64_t longest = 0;
  int64_t width = 0;
  std::vector<int32_t> numbers;
};

namespace {

/// The row of each document's last token.
Tensor last_rows(const Tensor& rows, const ops::PackedLayout& layout) {
  if (layout.longest() == 1) return rows;
  std::vector<int64_t> lasts(layout.boundaries().begin() + 1, layout.boundaries().end());
  for (int64_t& last : lasts) --last;
  return ops::embedding(rows, Tensor::from_integers(lasts, {std::ssize(lasts)}, i32, rows.device()));
}

}  // namespace

class Decoder::Texts {
 public:
  Texts(Decoder& model, int64_t slots) : model_(&model), caches_(model.layers.size()), lengths_(slots) {}
  /// The copy has caches of its own, which the graph does not know.
  Texts(const Texts& other)
      : model_(other.model_), caches_(other.caches_), lengths_(other.lengths_), bound_(other.bound_) {}
  Texts& operator=(const Texts&) = delete;

  Tensor operator()(std::span<const Addition> additions) {
    advance_lengths(additions, lengths_);
    AddedTokens added(additions);
    const Device device = model_->device();
    bound_ = std::max(bound_, next_power_of_two(added.longest));
    if (added.cached == 0 || added.count() > std::ssize(additions) || !model_->generates_batches())
      return pass(added, added.upload(device), {added.boundaries, device});

    added.longest = bound_;
    added.cached = bound_ - 1;
    // The first pass of a shape runs as it is, and grows the caches.
    if (const Shape shape{added.count(), bound_}; std::exchange(last_shape_, shape) != shape) {
      graph_.reset();
      numbers_ = added.upload(device);
      return pass(added, numbers_, {added.boundaries, device});
    }
    numbers_.upload(added.bytes());
    if (!graph_) {
      const ops::PackedLayout layout(added.boundaries, device);
      graph_.emplace(device, [&] { logits_ = pass(added, numbers_, layout); });
    }
    graph_->replay();
    Tensor logits = Tensor::empty(logits_.shape(), logits_.dtype(), device);
    ops::copy(logits_, logits);
    return logits;
  }

 private:
  Tensor pass(const AddedTokens& added, const Tensor& numbers, const ops::PackedLayout& layout) {
    const auto row = [&](AddedTokens::Row which) {
      return numbers.select(0, which).slice(0, 0, added.count());
    };
    const LayerContext context{
        .input = {.ids = row(AddedTokens::kIds), .layout = layout},
        .cached_tokens = added.cached,
        .slots = std::ssize(lengths_),
        .places = {row(AddedTokens::kSlots), row(AddedTokens::kPositions), added.longest}};
    UnitRunner runner;
    const Variable hidden = model_->forward(context, runner, caches_).hidden;
    return model_->logits(Variable(last_rows(hidden.value(), layout))).value();
  }

  Decoder* model_;
  std::vector<std::any> caches_;
  std::vector<int64_t> lengths_;
  /// No text has been longer. It starts high enough that short texts need only one graph.
  int64_t bound_ = 128;
  Shape last_shape_;
  /// The graph's input and output.
  Tensor numbers_;
  Tensor logits_;
  std::optional<Graph> graph_;
};

bool Decoder::generates_batches() const {
  return std::ranges::all_of(layers,
                             [](const DecoderLayer& layer) { return layer.mixer->generates_batches(); });
}

LanguageModel::Continuation Decoder::start_text() {
  return [texts = Texts(*this, 1), length = int64_t{0}](std::span<const int32_t> ids) mutable {
    const Addition addition{0, length, ids};
    length += std::ssize(ids);
    return texts({&addition, 1});
  };
}

LanguageModel::BatchContinuation Decoder::start_batch(int64_t slots) {
  return generates_batches() ? Texts(*this, slots) : LanguageModel::start_batch(slots);
}

}  // namespace weft::nn
