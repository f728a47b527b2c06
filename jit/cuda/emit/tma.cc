// Copies between global and shared memory by Hopper's Tensor Memory Accelerator.
#include <absl/strings/str_join.h>

#include <algorithm>
#include <optional>
#include <span>

#include "weft/jit/cuda/emit/emitter.h"
#include "weft/jit/cuda/passes/access.h"

namespace weft::jit::cuda {
namespace {

using ir::OpKind;
using Role = TensorMapPlan::Dimension::Role;

/// The coordinates of the box that starts `shifts` (one expression an axis) into the tile.
std::string coordinates(const Emitter& e, const ir::Op& op, const TensorMapPlan& plan,
                        const std::vector<std::string>& shifts) {
  std::vector<std::string> list;
  for (const TensorMapPlan::Dimension& mapped : plan.dimensions) {
    const int d = mapped.source;
    const auto& [kind, axis, windowed] = op.access.dimensions[d];
    const std::string index = e.scalar(op.index(d));
    const std::string begin = e.scalar(op.window_begin(d));
    const std::string size = e.scalar(op.window_size(d));
    const std::string whole = StrCat("i32(p", plan.parameter, ".size[", d, "])");
    if (mapped.role == Role::window_return) {
      list.push_back(StrCat(kWindowRange));
    } else if (mapped.role == Role::window_end) {
      list.push_back(StrCat(begin, " + ", size));
    } else if (kind == ir::Access::Kind::fixed) {
      list.push_back(StrCat(index, " >= 0 && ", index, " < ", size, " ? ", plus(begin, index), " : ", whole));
    } else if (windowed) {
      list.push_back(
          plus(StrCat(kWindowRange, " - ", size, " + min(", index, ", ", size, ")"), shifts[axis]));
    } else {
      list.push_back(plus(StrCat("box_origin(", index, ")"), shifts[axis]));
    }
  }
  return absl::StrJoin(list, ", ");
}

/// Defines the function for one instruction and rank. Operands: shared address, map, barrier, coordinates.
std::string tma_function(Emitter& e, OpKind kind, size_t rank, bool multicast = false) {
  std::vector<std::string> places;
  std::string parameters;
  std::string operands;
  for (size_t i = 0; i < rank; ++i) {
    places.push_back(StrCat("%", i + 3));
    parameters += StrCat(", i32 c", i);
    operands += StrCat(", \"r\"(c", i, ")");
  }
  const std::string box = StrCat("[%1, {", absl::StrJoin(places, ", "), "}]");
  const std::string tensor = StrCat("async.bulk.tensor.", rank, "d");
  std::string name = StrCat("tma_store", rank);
  std::string instruction = StrCat("cp.", tensor, ".global.shared::cta.bulk_group ", box, ", [%0]");
  if (kind == OpKind::send) {
    name = StrCat(multicast ? "tma_multicast" : "tma_load", rank);
    instruction =
        StrCat("cp.", tensor, ".shared::cluster.global.mbarrier::complete_tx::bytes",
               multicast ? ".multicast::cluster" : "", " [%0], ", box, ", [%2]", multicast ? ", 3" : "");
  } else if (kind == OpKind::atomic) {
    name = StrCat("tma_add", rank);
    instruction = StrCat("cp.reduce.", tensor, ".global.shared::cta.add.bulk_group ", box, ", [%0]");
  }
  e.block.functions[name] =
      StrCat("DEVICE void ", name, "(u32 offset, const TensorMap& map, u32 barrier", parameters,
             ") {\n  asm volatile(\"", instruction,
             ";\"\n      :: \"r\"(shared_address(offset)), \"l\"(&map), \"r\"(shared_address(barrier))",
             operands, " : \"memory\");\n}\n");
  return name;
}

/// Whether the write's order does not matter, and it is a dot's epilogue, where TMA pays.
bool may_write_behind(const Emitter& e, const ir::Op& op) {
  int accesses = 0;
  bool has_wgmma = false;
  ir::walk(e.kernel.body, [&](const ir::Op& other) {
    accesses += other.access.parameter == op.access.parameter ? 1 : 0;
    has_wgmma = has_wgmma || e.is_wgmma(other);
  });
  const bool once = accesses == 1 && e.is_outermost(op);
  const ir::Parameter& parameter = e.kernel.parameter(op);
  return has_wgmma && ((once && !shares_writes(e.kernel)) || parameter.kind == ir::Parameter::Kind::out) &&
         (op.kind == OpKind::store || (parameter.dtype == f32 && op.update() == ir::Update::add));
}

/// The largest block of a matrix that one warp holds and that fits a store buffer.
std::optional<Shape> warp_box(const ir::Type& type, const Layout& layout) {
  if (type.rank() != 2 || layout.copy_mask() != 0) return std::nullopt;
  const auto warp_bits = std::span(layout.threads).subspan(kLaneBits);
  const auto extend = [&](int first, int end, int64_t most) {
    int bit = first;
    while (bit < end && (1 << (bit - first)) < most && std::ranges::count(warp_bits, bit) == 0) ++bit;
    return bit;
  };
  const int row_bit = ir::log2_of(type.shape[1]);
  const int columns_end = extend(0, row_bit, kPanelBytes / size_of(type.dtype));
  const int row_bytes = size_of(type.dtype) << columns_end;
  const int rows_end = extend(row_bit, layout.bits, kStoreBufferBytes / row_bytes);
  const bool holds_lanes = std::ranges::all_of(std::span(layout.threads).first(kLaneBits), [&](int bit) {
    return bit < (bit < row_bit ? columns_end : rows_end);
  });
  Shape box{1 << (rows_end - row_bit), 1 << columns_end};
  if (!holds_lanes || row_bytes < 32 || box[0] < 8) return std::nullopt;
  return box;
}

}  // namespace

void emit_tma_load(Emitter& e, const ir::Op& send, const SharedPlace& place, const std::string& barrier,
                   int senders) {
  const ir::Type& type = e.type(send.result());
  Shape box = type.shape;
  box.back() = std::min<int64_t>(box.back(), kPanelBytes / size_of(type.dtype));
  const auto plan = TensorMapPlan::for_access(e.kernel, send, box, place.tile.swizzle);
  const auto load = [&](bool multicast) {
    std::vector<std::string> shifts(box.size(), "0");
    const int panels = static_cast<int>(type.shape.back() / box.back());
    const int warps = std::min(panels, senders);
    const std::string turn = warps == 1 ? "0" : StrCat("warp % ", warps);
    // Consecutive slots start at different warps.
    const auto chosen = e.out.block("if (warp / ", warps, " == ", (send.attribute(0) + 1) % (senders / warps),
                                    ") if (elect())");
    if (multicast) e.out.line("pair.accept();");
    for (int first = 0; first < panels; first += warps) {
      const std::string panel = StrCat("(", plus(turn, StrCat(first)), ")");
      shifts.back() = StrCat("i32", panel, " * ", box.back());
      e.out.line(tma_function(e, send.kind, plan.dimensions.size(), multicast), "(", place.base, " + ", panel,
                 " * ", place.tile.bytes() / panels, ", ", e.tensor_map(plan), ", ", barrier, ", ",
                 coordinates(e, send, plan, shifts), ");");
    }
  };
  if (!e.block.pipeline.is_multicast(send.attribute(0))) return load(false);
  {
    const auto apart = e.out.block("if (!pair.same)");
    load(false);
  }
  const auto together = e.out.block("else if (pair.leads())");
  load(true);
}

int tma_write_rounds(const Emitter& e, const ir::Op& op, const Layout& layout) {
  const ir::Type& type = e.type(op.operands[0]);
  if (e.block.shared.direct_stores || !warp_box(type, layout) || !may_write_behind(e, op) ||
      !suits_tma(e.kernel, e.facts, op))
    return 0;
  return static_cast<int>(
      ceil_div(layout.register_count() * kLanes * size_of(type.dtype), kStoreBufferBytes));
}

// Each warp sends its own elements through its own buffers, so warps never wait for each other.
void emit_tma_write(Emitter& e, const ir::Op& op, const Layout& layout, int first_round, int end_round) {
  const ir::Type& type = e.type(op.operands[0]);
  const Shape box = warp_box(type, layout).value();
  e.block.needs.store_buffers = true;

  SharedPlace place{
      "buffer", SharedTile::panels(box, size_of(type.dtype)).seen_through(broadcast_bits(type.shape, box))};
  const auto plan = TensorMapPlan::for_access(e.kernel, op, box, place.tile.swizzle);
  // Registers outside the box count further boxes in the buffer while they fit, and then further buffers.
  BitMap box_bits;
  BitMap round_bits;
  for (const int bit : layout.registers()) {
    if (place.tile.offsets[bit] != kNoBit) continue;
    const bool fits = place.tile.bytes() < kStoreBufferBytes;
    if (fits) place.tile.offsets[bit] = ir::log2_of(place.tile.bytes());
    (fits ? box_bits : round_bits).push_back(bit);
  }
  const BitMap warp_bits(layout.threads.begin() + kLaneBits, layout.threads.end());
  const int buffers = std::max(e.block.shared.store_buffers_per_warp, 1);

  for (int round = first_round; round < end_round; ++round) {
    const int64_t first = move_bits(round, round_bits);
    const auto scope = e.out.block();
    e.out.line("const u32 buffer = take_store_buffer<", buffers, ", ", kStoreBufferBytes,
               ">(store_buffers, stores);");
    emit_transfer(e, Direction::write, type.dtype, e.operand(op, 0, layout), layout, place,
                  {layout.register_of(move_bits(-1, round_bits)), layout.register_of(first)});
    e.out.line("fence_async_proxy();");
    e.out.line("__syncwarp();");
    const auto elected = e.out.block("if (elect())");
    for (int part = 0; part < 1 << box_bits.size(); ++part) {
      const int64_t index = first | move_bits(part, box_bits);
      std::vector<std::string> shifts;
      for (const BitMap& axis : {axis_bits(type.shape, 0), axis_bits(type.shape, 1)}) {
        shifts.push_back(plus(moved("warp", compose(warp_bits, axis)), StrCat(move_bits(index, axis))));
      }
      e.out.line(tma_function(e, op.kind, plan.dimensions.size()), "(",
                 plus("buffer", StrCat(move_bits(index, place.tile.offsets))), ", ", e.tensor_map(plan),
                 ", 0, ", coordinates(e, op, plan, shifts), ");");
    }
    e.out.line("commit_stores();");
  }
}

}  // namespace weft::jit::cuda
