#include "weft/jit/runtime/call.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <span>

#include "weft/dsl/error.h"
#include "weft/dsl/trace.h"
#include "weft/jit/runtime/kernel_table.h"
#include "weft/jit/runtime/launch_log.h"
#include "weft/jit/runtime/packed_lists.h"
#include "weft/jit/runtime/recorder.h"
#include "weft/jit/runtime/rehearsal.h"
#include "weft/jit/runtime/runtime.h"
#include "weft/jit/runtime/stream.h"

namespace weft::jit {
namespace {

using Slots = std::span<const Call::Slot>;
using Kind = ir::Parameter::Kind;

/// Leaves room for a tile's extent past the last element.
constexpr int64_t kNarrowIndexLimit = (int64_t{1} << 31) - (int64_t{1} << 24);
constexpr int64_t kAlignedSizeLimit = int64_t{1} << 30;

/// With narrow indices, a stride's bytes fit 32 bits too, so that a gather's address takes one
/// multiplication.
bool needs_wide_indices(const Tensor& tensor) {
  for (int d = 0; d < tensor.rank(); ++d) {
    if (tensor.size(d) > 1 && tensor.strides()[d] > INT32_MAX / size_of(tensor.dtype())) return true;
  }
  return tensor.elements() >= kNarrowIndexLimit;
}

DType index_type(Slots slots) {
  const auto is_wide = [](const Call::Slot& slot) {
    if (!slot.list.empty()) return true;
    if (slot.tensor != nullptr) return needs_wide_indices(*slot.tensor);
    const auto* integer = std::get_if<int64_t>(&slot.number);
    return integer != nullptr && (*integer >= kNarrowIndexLimit || *integer <= -kNarrowIndexLimit);
  };
  return std::ranges::any_of(slots, is_wide) ? i64 : i32;
}

ir::Parameter view_parameter(const Call::Slot& slot) {
  const Tensor& tensor = *slot.tensor;
  const int64_t vector = ir::Parameter::kVectorBytes / size_of(tensor.dtype());
  ir::Parameter parameter{.dtype = tensor.dtype(), .rank = static_cast<int8_t>(tensor.rank())};
  if (slot.writes) parameter.kind = slot.reads ? Kind::in_out : Kind::out;
  if (!slot.list.empty()) {
    parameter.unit_dimension = 0;
    parameter.aligned = parameter.whole_vectors = std::ranges::all_of(slot.list, fills_vectors);
    return parameter;
  }
  for (int8_t d = 0; d < parameter.rank; ++d) {
    if (tensor.strides()[d] == 1) parameter.unit_dimension = d;
  }
  if (parameter.unit_dimension < 0) return parameter;

  parameter.whole_vectors = tensor.size(parameter.unit_dimension) % vector == 0;
  parameter.aligned = reinterpret_cast<uintptr_t>(tensor.data()) % ir::Parameter::kVectorBytes == 0;
  for (int d = 0; d < parameter.rank; ++d) {
    const int64_t size = tensor.shape()[d];
    parameter.aligned = parameter.aligned && size > 0 && size < kAlignedSizeLimit &&
                        tensor.strides()[d] < 2 * kAlignedSizeLimit &&
                        (d == parameter.unit_dimension || tensor.strides()[d] % vector == 0);
  }
  return parameter;
}

std::pair<ir::Parameter, Argument> describe(const Call::Slot& slot, DType index) {
  if (const Tensor* tensor = slot.tensor) {
    return {view_parameter(slot), {tensor->data(), tensor->shape(), tensor->strides()}};
  }
  if (const auto* real = std::get_if<double>(&slot.number)) {
    return {{Kind::scalar, f32}, {.scalar = ir::to_word(static_cast<float>(*real))}};
  }
  if (const auto* flag = std::get_if<bool>(&slot.number)) {
    return {{Kind::scalar, boolean}, {.scalar = *flag ? 1 : 0}};
  }
  return {{Kind::scalar, index}, {.scalar = std::get<int64_t>(slot.number)}};
}

Device common_device(Slots slots) {
  const Tensor* first = nullptr;
  for (const Call::Slot& slot : slots) {
    if (first == nullptr) first = slot.tensor;
    if (slot.tensor != nullptr && slot.tensor->device() != first->device()) {
      throw DeviceError(absl::StrCat("launch: argument ", slot.position, " is on ",
                                     slot.tensor->device().info().id, ", the first tensor is on ",
                                     first->device().info().id));
    }
  }
  if (first == nullptr) throw ValueError("launch: a kernel needs a tensor, which names its device");
  return first->device();
}

void check_writes(Slots slots, const std::string& kernel) {
  for (const Call::Slot& slot : slots) {
    if (!slot.writes || !slot.list.empty()) continue;
    const Tensor& written = *slot.tensor;
    for (int d = 0; d < written.rank(); ++d) {
      if (written.strides()[d] == 0 && written.shape()[d] > 1) {
        throw ValueError(absl::StrCat(kernel, ": argument ", slot.position,
                                      " is written but repeats its elements along dimension ", d));
      }
    }
    for (const Call::Slot& other : slots) {
      if (&other != &slot && other.tensor != nullptr && other.list.empty() &&
          written.overlaps(*other.tensor)) {
        throw ValueError(absl::StrCat(kernel, ": argument ", slot.position,
                                      " is written and overlaps argument ", other.position,
                                      "; to work in place, take one InOut"));
      }
    }
  }
}

std::string shapes(Slots slots) {
  std::string text;
  int listed = -1;
  for (const Call::Slot& slot : slots) {
    // A list's table has the list's position.
    if (slot.tensor == nullptr || slot.position == listed) continue;
    listed = slot.position;
    absl::StrAppend(
        &text, text.empty() ? "" : " ",
        slot.list.empty() ? to_string(slot.tensor->shape()) : absl::StrCat("list(", slot.list.size(), ")"));
  }
  return text;
}

}  // namespace

int Call::add(Slot slot) {
  if (count_ == kMaxArguments)
    throw ValueError(absl::StrCat("launch: over ", kMaxArguments, " tensors and scalars"));
  slot.position = position_++;
  slots_[count_] = slot;
  return count_++;
}

int Call::add_view(const Tensor& tensor, bool reads, bool writes) {
  if (!tensor.defined())
    throw ValueError(absl::StrCat("launch: argument ", position_, " is an absent tensor"));
  return add({&tensor, reads, writes});
}

int Call::add_list(std::span<const Tensor> list, bool reads, bool writes) {
  if (list.empty())
    throw ValueError(absl::StrCat("launch: argument ", position_, " is a list of no tensors"));
  has_lists_ = true;
  const int first = add({.reads = reads, .writes = writes, .list = list});
  // The table and the total size belong to the same argument.
  for (const bool is_table : {true, false}) {
    --position_;
    add({.reads = is_table});
  }
  return first;
}

int Call::add_scalar(const dsl::Operand& number) { return add({.number = number.content()}); }

dsl::Scalar Call::scalar(int parameter) { return dsl::scalar_argument(parameter); }

void Call::run(const KernelKey& key) const {
  if (!has_lists_) return run_packed(key);
  Call packed = *this;
  const PackedLists lists(std::span(packed.slots_).first(count_));
  packed.run_packed(key);
}

void Call::run_packed(const KernelKey& key) const {
  const Slots slots = std::span(slots_).first(count_);
  const Device device = common_device(slots);
  const DType index = index_type(slots);
  std::array<ir::Parameter, kMaxArguments> parameters;
  std::array<Argument, kMaxArguments> storage;
  for (size_t i = 0; i < slots.size(); ++i) std::tie(parameters[i], storage[i]) = describe(slots[i], index);
  const auto arguments = std::span(storage).first(count_);
  const CompiledKernel& kernel = find_or_compile(key, device.runtime(), std::span(parameters).first(count_),
                                                 index, is_rehearsing() ? OnMiss::stop : OnMiss::compile);
  check_writes(slots, kernel.name);
  if (has_lists_) check_list_overlaps(slots, kernel.name);
  const int64_t bound = kernel.bound.evaluate(arguments);
  if (bound <= 0) return;
  Queue& queue = Stream::current(device).queue();
  if (Recorder* recorder = Recorder::of(queue))
    return recorder->add(kernel, arguments, bound, slots, shapes(slots));
  if (LaunchLog::is_any_open()) return kernel.launch_and_log(arguments, bound, device, queue, shapes(slots));
  kernel.executable->launch(arguments, bound, queue);
}

}  // namespace weft::jit
