#include "weft/jit/cpu/dot.h"

#include <algorithm>
#include <optional>

#include "weft/jit/cpu/expression.h"
#include "weft/jit/cpu/inner_products.h"
#include "weft/jit/cpu/micro_kernel.h"

namespace weft::jit::cpu {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

constexpr int64_t kFloatBytes = 4;
constexpr int64_t kLineFloats = 16;
/// Limits on what one GEMM keeps packed, for each thread.
constexpr int64_t kMaxCacheBytes = int64_t{8} << 20;
constexpr int64_t kMaxCacheSlots = 64;
/// From this size on, prefetching a tile that is already packed costs more than missing one that is not.
constexpr int64_t kLargeTileBytes = 16 << 10;

/// The stride of an axis, if it has one.
std::optional<int64_t> axis_stride(const Strides& strides, const Shape& shape, int axis) {
  const Places places = places_of(shape, axis);
  if (places.empty()) return 0;
  for (size_t i = 1; i < places.size(); ++i) {
    if (strides[places[i]] != strides[places[0]] << i) return std::nullopt;
  }
  return strides[places[0]];
}

void set_axis_stride(Strides& strides, const Places& places, int64_t stride) {
  for (size_t i = 0; i < places.size(); ++i) strides[places[i]] = stride << i;
}

/// Whether the micro-kernel can read A from `storage`; if so, tells it how.
bool use_as_a(const Storage& storage, Gemm& gemm) {
  const Shape shape{gemm.m, gemm.k};
  const std::optional<int64_t> column_stride = axis_stride(storage.strides, shape, 1);
  gemm.a = storage.base;
  gemm.a_row_stride = axis_stride(storage.strides, shape, 0);
  gemm.a_column_stride = column_stride.value_or(0);
  if (storage.dtype != f32 || !column_stride || !gemm.a_row_stride) return false;
  if (storage.row_strides.empty()) return true;
  gemm.a_row_stride.reset();
  return storage.row_strides == coordinate_strides(shape, places_of(shape, 0));
}

void prepare_a(Frame& frame, Value a, Gemm& gemm) {
  const std::optional<Storage> source = find_storage(frame, a);
  if (source && !source->converted && use_as_a(*source, gemm)) return;

  // The copy keeps the source's order, since the micro-kernel reads single elements. An odd number of
  // cache lines in a row spreads the rows over the cache's sets.
  const Shape shape{gemm.m, gemm.k};
  const int along = source && axis_stride(source->strides, shape, 0) == 1 ? 0 : 1;
  const int64_t pitch = shape[along] + (shape[along] > kLineFloats ? kLineFloats : 0);
  Storage copied{f32, frame.allocate(pitch * shape[1 - along] * kFloatBytes), dense_strides(shape)};
  set_axis_stride(copied.strides, places_of(shape, along), 1);
  set_axis_stride(copied.strides, places_of(shape, 1 - along), pitch);
  copy(frame, a, copied);
  use_as_a(copied, gemm);
}

void pack(Frame& frame, Value b, const Reg& block) {
  const Shape& shape = frame.type(b).shape;
  const int64_t width = panel_width(frame.target, shape[1]);
  const Places columns = places_of(shape, 1);
  const Places in_panel = first(columns, ir::log2_of(width));
  Storage panels{f32, block, dense_strides(shape)};
  set_axis_stride(panels.strides, places_of(shape, 0), width);
  set_axis_stride(panels.strides, without(columns, in_panel), width * shape[0]);
  copy(frame, b, panels);
}

/// The load that `value` rearranges or casts, if a few scalars tell what it gives all through a launch.
const Op* repeatable_load(const Frame& frame, Value value) {
  const Op* op = frame.plan.definition(value);
  while (op != nullptr &&
         (op->kind == OpKind::transpose || op->kind == OpKind::reshape || op->kind == OpKind::cast)) {
    op = frame.plan.definition(op->operands[0]);
  }
  if (op == nullptr || op->kind != OpKind::load) return nullptr;
  const bool scalars = std::ranges::all_of(op->operands, [&](Value v) { return frame.type(v).rank() == 0; });
  const Op* fill = frame.plan.definition(op->operands[0]);
  const bool constant_fill = fill != nullptr && fill->kind == OpKind::constant;
  return scalars && constant_fill && frame.kernel().parameter(*op).kind == ir::Parameter::Kind::in ? op
                                                                                                   : nullptr;
}

/// Each iteration of the loop around `load` has a slot, which is tagged with the load's operands.
Reg pack_once(Frame& frame, Value value, const Op& load) {
  Builder& b = frame.b;
  const int64_t bytes = frame.type(value).elements() * kFloatBytes;
  int64_t slots = 1;
  Reg slot = index(0);
  if (const Op* loop = frame.plan.loop_around(load); loop != nullptr && loop->kind == OpKind::for_loop) {
    slots = std::clamp<int64_t>(kMaxCacheBytes / bytes, 1, kMaxCacheSlots);
    const Reg passed = b.binary("sub", frame.scalars.at(loop->regions[0].parameters[0]),
                                frame.scalars.at(loop->operands[0]));
    slot = b.binary("urem", b.binary("udiv", b.convert("zext", passed, "i64"), loop->attributes[0]), slots);
  }
  // Until some instance has found a tile packed, later iterations share a slot, which stays in the cache.
  const Builder::Variable shared = b.variable_from_entry(integer({"i1"}, 0));
  slot = b.select(b.get(shared), slot, b.intrinsic("umin", {slot, index(1)}));
  const Reg block = b.offset(frame.reserve_cache(slots * bytes), "i8", b.binary("mul", slot, bytes));
  const auto tag_size = std::ssize(load.operands) - 1;
  const Reg tags = frame.reserve_cache(slots * tag_size * static_cast<int64_t>(sizeof(int64_t)));

  // One bit for each slot that this thread has filled in this launch.
  const Builder::Variable filled = b.variable_from_entry(index(0));
  const Reg bit = b.binary("shl", index(1), slot);
  Reg hit = b.compare("icmp ne", b.binary("and", b.get(filled), bit), index(0));
  b.set(filled, b.binary("or", b.get(filled), bit));
  for (int64_t i = 0; i < tag_size; ++i) {
    const Reg tag = b.offset(tags, "i64", b.binary("add", b.binary("mul", slot, tag_size), i));
    const Reg operand = b.convert("sext", frame.scalars.at(load.operands[i + 1]), "i64");
    hit = b.binary("and", hit, b.compare("icmp eq", b.load({"i64"}, tag), operand));
    b.store(operand, tag);
  }
  b.set(shared, b.binary("or", b.get(shared), hit));
  if (bytes >= kLargeTileBytes) b.set(frame.was_found_packed(load.result()), hit);
  b.when(hit, {}, [&] { pack(frame, value, block); });
  return block;
}

Reg prepare_b(Frame& frame, Value b) {
  if (const Op* load = repeatable_load(frame, b)) return pack_once(frame, b, *load);
  Reg block = frame.allocate(frame.type(b).elements() * kFloatBytes);
  pack(frame, b, block);
  return block;
}

Reg prepare_start(Frame& frame, Value start, const Storage& result) {
  if (const std::optional<Reg> scalar = repeated_scalar(frame, start)) return *scalar;
  if (!frame.plan.is_fused(start) && frame.tiles.at(start).row_strides.empty())
    return frame.tiles.at(start).base;
  copy(frame, start, result);
  return result.base;
}

Regs used_extents(const Frame& frame, Value operand) {
  const std::optional<Storage> storage = find_storage(frame, operand);
  if (storage && !storage->used_extents.empty()) return storage->used_extents;
  const Shape& shape = frame.type(operand).shape;
  return {index(shape[0]), index(shape[1])};
}

}  // namespace

void emit_dot(Frame& frame, const Op& op) {
  if (suits_inner_products(frame, op)) return emit_inner_products(frame, op);
  const Value a = op.operands[0];
  const Value b = op.operands[1];
  const Storage& result = frame.home(op.result());
  const Shape& shape = frame.type(op.result()).shape;
  Gemm gemm{.m = shape[0], .n = shape[1], .k = frame.type(a).shape[1], .c = result.base};
  gemm.packed_b = prepare_b(frame, b);
  prepare_a(frame, a, gemm);
  gemm.start = prepare_start(frame, op.operands[2], result);

  const Regs used_a = used_extents(frame, a);
  const Regs used_b = used_extents(frame, b);
  gemm.used_m = used_a[0];
  gemm.used_n = used_b[1];
  gemm.used_k = frame.b.intrinsic("smax", {used_a[1], used_b[0]});
  gemm.prefetch_front = frame.prefetches->front();
  gemm.prefetch_end = frame.prefetches->close(frame.b);
  multiply(frame.b, frame.target, gemm);
}

}  // namespace weft::jit::cpu
