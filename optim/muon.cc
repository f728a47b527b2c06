#include "weft/optim/muon.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/optimizer/muon.h"
#include "weft/optim/list_rule.h"

namespace weft::optim {
namespace {

constexpr double kLargest = std::numeric_limits<float>::max();

void check_shape(const Shape& shape, bool stacks) {
  if (element_count(shape) > 0 && (shape.size() == 2 || (shape.size() == 3 && stacks))) return;
  throw ShapeError("muon: a parameter has shape " + to_string(shape) + ", needs to be a matrix" +
                   (stacks ? " or a stack of them," : "") + " with some elements");
}

/// Whether a rank has to see the other ranks' shards.
bool needs_whole(const Whole& whole) { return whole.shape.size() != 3 || !whole.keeps_entries_whole; }

DType gemm_dtype(const Update& update) {
  return (update.weights.rounded.defined() ? update.weights.rounded : update.weights.values).dtype();
}

/// Sorts the parameters into batches of equal matrices, since one small matrix leaves most of a GPU idle.
/// Only whole shapes decide, so that all ranks gather in the same order.
std::vector<std::vector<const PendingUpdate*>> equal_matrices(std::span<const PendingUpdate> pending) {
  // Bounds the memory for a batch's intermediate results.
  constexpr int64_t kMostElements = int64_t{1} << 26;
  std::vector<std::vector<const PendingUpdate*>> batches;
  std::map<std::tuple<Shape, DType, const DeviceInfo*>, size_t> open;
  for (const PendingUpdate& next : pending) {
    const Shape& shape = next.update.whole.shape;
    const Device device = next.update.weights.values.device();
    size_t& number =
        open.try_emplace({shape, gemm_dtype(next.update), &device.info()}, batches.size()).first->second;
    if (number < batches.size() && std::ssize(batches[number]) >= kMostElements / element_count(shape))
      number = batches.size();
    if (number == batches.size()) batches.emplace_back();
    batches[number].push_back(&next);
  }
  return batches;
}

double rate_factor(MuonScale scale, const Shape& shape) {
  const auto out = static_cast<double>(shape.end()[-2]);
  const auto in = static_cast<double>(shape.back());
  return scale == MuonScale::aspect ? std::sqrt(std::max(1.0, out / in)) : 0.2 * std::sqrt(std::max(out, in));
}

/// Advances the momentum, and fills `matrices` with the directions that this rank orthogonalizes.
void write_direction(const PendingUpdate& pending, const MuonOptions& options, const Tensor& matrices) {
  const auto& [update, state] = pending;
  const Shape& shard = update.weights.values.shape();
  const Device device = matrices.device();
  if (!state->moments) state->moments = Moments{.first = Tensor::zeros(shard, f32, device)};
  const Tensor direction = element_count(shard) == matrices.elements()
                               ? matrices.reshape(shard)
                               : Tensor::empty(shard, matrices.dtype(), device);
  ops::advance_momentum(update.gradient, state->moments->first,
                        {options.beta, options.nesterov, options.average}, direction);
  if (!needs_whole(update.whole)) return;
  const Tensor whole = update.whole.gather(direction);
  if (whole.data() != matrices.data()) ops::copy(whole, matrices.reshape(whole.shape()));
}

void descend_along(const PendingUpdate& pending, const MuonOptions& options, const ops::Factors& orthogonal) {
  const auto& [update, state] = pending;
  const Whole& whole = update.whole;
  const std::array coefficients{
      static_cast<float>(1 - update.learning_rate * options.weight_decay),
      static_cast<float>(update.learning_rate * rate_factor(options.scale, whole.shape))};
  if (needs_whole(whole) && update.weights.values.shape() != whole.shape) {
    const Tensor own = whole.cut(orthogonal.multiplied().reshape(whole.shape));
    ops::descend(update.weights, {.values = own, .skip = update.gradient.skip}, update.upload(coefficients));
  } else {
    ops::descend(update.weights, orthogonal, update.gradient.skip, update.upload(coefficients));
  }
  ++state->moments->steps;
}

void update_batch(std::span<const PendingUpdate* const> batch, const MuonOptions& options) {
  const Update& first = batch.front()->update;
  const int64_t rows = first.whole.shape.end()[-2];
  const int64_t columns = first.whole.shape.back();
  std::vector<int64_t> starts{0};
  for (const PendingUpdate* pending : batch) {
    const Update& update = pending->update;
    const Shape& held = needs_whole(update.whole) ? update.whole.shape : update.weights.values.shape();
    starts.push_back(starts.back() + element_count(held) / (rows * columns));
  }
  // f16 has too little range for a direction that is not yet normalized.
  const DType dtype = gemm_dtype(first);
  Tensor stack = Tensor::empty({starts.back(), rows, columns}, dtype == f16 ? f32 : dtype,
                               first.weights.values.device());
  for (size_t i = 0; i < batch.size(); ++i)
    write_direction(*batch[i], options, stack.slice(0, starts[i], starts[i + 1]));
  const ops::Factors orthogonal = ops::orthogonalize(std::move(stack), dtype);
  for (size_t i = 0; i < batch.size(); ++i)
    descend_along(*batch[i], options, orthogonal.slice(starts[i], starts[i + 1]));
}

}  // namespace

Rule muon(const MuonOptions& options) {
  const ops::Check check("muon");
  check.within("beta", options.beta, 0, std::nextafter(1.0F, 0.0F));
  check.within("weight_decay", options.weight_decay, 0, kLargest);
  return ListRule{[options](std::span<PendingUpdate> pending) {
    for (const auto& [update, state] : pending) check_shape(update.whole.shape, options.stacks);
    for (const std::vector<const PendingUpdate*>& batch : equal_matrices(pending))
      update_batch(batch, options);
  }};
}

Rule muon_with_adamw(std::set<nn::ParameterId> matrices, const MuonOptions& muon_options,
                     const AdamOptions& adamw_options, double adamw_rate) {
  ops::Check("muon_with_adamw").within("adamw_rate", adamw_rate, 0, kLargest);
  return ListRule{[matrices = std::move(matrices), listed = muon(muon_options), others = adamw(adamw_options),
                   adamw_rate](std::span<PendingUpdate> pending) {
    const auto rest = std::ranges::stable_partition(
        pending, [&](const PendingUpdate& next) { return matrices.contains(next.update.id); });
    for (PendingUpdate& next : rest) next.update.learning_rate *= adamw_rate;
    apply_rule(listed, {pending.begin(), rest.begin()});
    apply_rule(others, rest);
  }};
}

}  // namespace weft::optim
