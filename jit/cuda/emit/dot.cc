// A `dot`: wgmma, mma.sync, or plain multiplications and additions.
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>

#include "weft/jit/cuda/emit/emitter.h"

namespace weft::jit::cuda {
namespace {

constexpr int kMaxWgmmaColumns = 256;

/// A TF32 instruction takes 8 terms, with t and t + 4 in lane t. Both operands put terms 2t and 2t + 1 there
/// instead, which only reorders the sum. So an accumulator is a left operand as it stands.
SharedTile with_tf32_term_order(SharedTile right, int64_t columns) {
  const auto terms = right.offsets.begin() + ir::log2_of(columns);
  std::rotate(terms, terms + 2, terms + 3);
  return right;
}

/// `mma_f32` has the form of the halves' instruction.
constexpr const char* kTf32Functions = R"(struct Tf32Pair { u32 even, odd; };
#if __CUDA_ARCH__ >= 900
#define TO_TF32 "cvt.rn.tf32.f32"  // This is one instruction, and the other form is three.
#else
#define TO_TF32 "cvt.rna.tf32.f32"
#endif
DEVICE u32 to_tf32(f32 x) { u32 word; asm(TO_TF32 " %0, %1;" : "=r"(word) : "f"(x)); return word; }
DEVICE Tf32Pair pack(f32 even, f32 odd) { return {to_tf32(even), to_tf32(odd)}; }
DEVICE void mma_tf32(f32* upper, f32* lower, Tf32Pair a0, Tf32Pair a1, Tf32Pair b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
      : "r"(a0.even), "r"(a1.even), "r"(a0.odd), "r"(a1.odd), "r"(b.even), "r"(b.odd));
}
DEVICE void mma_f32(f32* upper, f32* lower, Tf32Pair a0, Tf32Pair a1, Tf32Pair a2, Tf32Pair a3, Tf32Pair b0, Tf32Pair b1) {
  mma_tf32(upper, lower, a0, a1, b0);
  mma_tf32(upper, lower, a2, a3, b1);
}
)";

/// PTX's name for an operand's type.
std::string ptx_type(DType dtype) {
  if (dtype == f32) return "tf32";
  return is_integer(dtype) ? StrCat("s", ir::info(dtype).bits) : to_string(dtype);
}

class Dot {
 public:
  Dot(Emitter& e, const ir::Op& op, const Layout& layout)
      : e_(e),
        op_(op),
        layout_(layout),
        instruction_(matrix_instruction(e.kernel, op, e.warps, e.block.target)),
        dtype_(e.type(op.operands[0]).dtype),
        sum_type_(e.type(op.result()).dtype),
        rows_(e.type(op.result()).shape[0]),
        columns_(e.type(op.result()).shape[1]),
        depth_(e.type(op.operands[0]).shape[1]) {}

  Registers emit() {
    if (dtype_ == f32 && instruction_.unit != MatrixUnit::fma) e_.block.functions["tf32"] = kTf32Functions;
    place_operands();
    if (instruction_.unit == MatrixUnit::wgmma) return emit_wgmma();
    Registers acc = e_.define(f32, layout_.register_count(), e_.operand(op_, 2, layout_)["i"]);
    if (instruction_.unit == MatrixUnit::mma) {
      emit_mma(acc);
    } else {
      emit_fma(acc);
    }
    return acc;
  }

 private:
  /// Puts computed operands into scratch, except a left one that tensor cores take from registers.
  void place_operands() {
    for (size_t i = 0; i < 2; ++i) {
      const std::optional<Layout> layout = e_.layouts.operand(op_, i, layout_);
      if (!layout) places_[i] = received_place(e_, op_.operands[i]);
      if (!layout || (i == 0 && instruction_.unit != MatrixUnit::fma)) continue;
      if (scratch_bytes_ == 0) e_.synchronize();
      const auto arrange = instruction_.reads_in_place(i, 1) ? SharedTile::panels : SharedTile::column_panels;
      places_[i] = {plus("scratch", StrCat(scratch_bytes_)),
                    arrange(e_.type(op_.operands[i]).shape, size_of(dtype_))};
      scratch_bytes_ += static_cast<int>(round_up(places_[i]->tile.bytes(), kSharedAlignment));
      Registers elements = e_.operand(op_, i, layout_);
      SharedPlace place = *places_[i];
      if (instruction_.rounds) {
        elements =
            e_.define(f32, layout->register_count(), StrCat("__uint_as_float(to_tf32(", elements["i"], "))"));
        place.tile = with_tf32_term_order(place.tile, columns_);
      }
      emit_transfer(e_, Direction::write, dtype_, elements, *layout, place);
    }
    if (scratch_bytes_ == 0) return;
    e_.need_scratch(scratch_bytes_);
    if (instruction_.unit == MatrixUnit::wgmma) e_.out.line("fence_async_proxy();");
    e_.synchronize();
  }

  /// The first rows, or columns, of the blocks of `extent` that each warp has in its own registers.
  [[nodiscard]] std::vector<int64_t> blocks(int axis, int64_t extent) const {
    BitMap bits = compose(layout_.registers(), axis_bits({rows_, columns_}, axis));
    std::erase_if(bits, [&](int bit) { return bit < ir::log2_of(extent); });
    std::vector<int64_t> firsts;
    for (int i = 0; i < 1 << bits.size(); ++i) firsts.push_back(move_bits(i, bits));
    return firsts;
  }

  [[nodiscard]] Layout left_layout() const {
    return left_operand_layout(rows_, depth_, e_.warps, instruction_.run);
  }

  [[nodiscard]] int terms_in_word() const { return 4 / instruction_.operand_bytes; }

  /// The first registers of the left operand's four words, for 16 rows and one instruction's terms.
  [[nodiscard]] std::array<int, 4> left_fragment(int64_t row, int64_t k) const {
    const Layout layout = left_layout();
    const int half = instruction_.rounds ? 1 : instruction_.depth / 2;
    const auto at = [&](int64_t down, int64_t across) {
      return layout.register_of((row + down) * depth_ + k + across);
    };
    return {at(0, 0), at(8, 0), at(0, half), at(8, half)};
  }

  /// Declares the descriptor of this warpgroup's part of an operand in shared memory.
  std::string descriptor(int operand) {
    const auto& [base, tile] = *places_[operand];
    const Shape& shape = e_.type(op_.operands[operand]).shape;
    const BitMap to_operand = compose(axis_bits({rows_, columns_}, operand), coordinate_bits(shape, operand));
    BitMap warp_offsets = compose(
        compose({layout_.threads.begin() + kLaneBits, layout_.threads.end()}, to_operand), tile.offsets);
    warp_offsets[0] = warp_offsets[1] = kNoBit;
    const int64_t leading = is_transposed(operand) ? depth_ * tile.swizzle : 16;
    std::string name = e_.fresh_name("d");
    e_.out.line("const u64 ", name, " = descriptor<", tile.swizzle, ", ", leading, ">(",
                plus(base, moved("warp", warp_offsets)), ");");
    return name;
  }

  /// Whether an operand's terms are not what is contiguous.
  [[nodiscard]] bool is_transposed(int operand) const {
    return places_[operand] &&
           places_[operand]->tile.contiguous_axis(e_.type(op_.operands[operand]).shape) == operand;
  }

  /// A descriptor counts in units of 16 bytes.
  [[nodiscard]] std::string advanced(const std::string& descriptor, int operand, int64_t index) const {
    return plus(descriptor, StrCat(move_bits(index, places_[operand]->tile.offsets) / 16));
  }

  /// The left operand, packed into 32-bit registers.
  Registers left_words() {
    const Registers elements = e_.operand(op_, 0, layout_);
    std::vector<std::string> parts;
    for (int j = 0; j < terms_in_word(); ++j)
      parts.push_back(elements[StrCat("(", terms_in_word(), " * i + ", j, ")")]);
    std::string word = StrCat(instruction_.rounds ? "to_tf32(" : "pack(", absl::StrJoin(parts, ", "), ")");
    if (e_.steady_dots.contains(op_.result())) {
      // Grids have one dimension.
      e_.out.line("opaque_zero += blockIdx.z;");
      word += " ^ opaque_zero";
    }
    Registers words = e_.define(u32, left_layout().register_count() / terms_in_word(), word);
    e_.out.line("pin(", words.name, ");");
    return words;
  }

  /// Defines the function for a wgmma of `columns`, and gives its name.
  std::string wgmma_function(int columns) {
    const bool from_registers = !places_[0];
    const std::array types{std::string(sum_type_ == f32 ? "f32" : "s32"), ptx_type(dtype_),
                           ptx_type(e_.type(op_.operands[1]).dtype)};
    // The lower eight rows of the accumulator lie this many registers on.
    const int lower = layout_.register_of(8 * columns_);
    std::string name =
        StrCat("wgmma_", types[1], "_", types[2], "_n", columns, "_", lower, from_registers ? "_rs" : "_ss");
    const int count = columns / 2;
    std::vector<std::string> places;
    std::vector<std::string> outputs;
    for (int i = 0; i < count; ++i) {
      places.push_back(StrCat("%", i));
      outputs.push_back(
          StrCat(sum_type_ == f32 ? "\"+f" : "\"+r", "\"(d[", i / 4 * 2 + i % 2 + i / 2 % 2 * lower, "])"));
    }
    const auto input = [&](int i) { return StrCat("%", count + i); };
    const std::string left = from_registers
                                 ? StrCat("{", input(4), ", ", input(5), ", ", input(6), ", ", input(7), "}")
                                 : input(4);
    // Floats take the signs of their operands, and halves also whether each is transposed.
    std::string flags = sum_type_ == f32 ? ", 1, 1" : "";
    if (instruction_.transposes) flags += StrCat(from_registers ? "" : ", " + input(1), ", ", input(2));
    e_.block.functions[name] =
        StrCat("template <int kAdds, int kTransposeA, int kTransposeB>\nDEVICE void ", name, "(",
               c_type(sum_type_), "* d, ", from_registers ? "u32 a0, u32 a1, u32 a2, u32 a3" : "u64 a",
               ", u64 b) {\n  asm volatile(\"{.reg .pred p; setp.ne.b32 p, ", input(0),
               ", 0; wgmma.mma_async.sync.aligned.m64n", columns, "k", instruction_.depth, ".",
               absl::StrJoin(types, "."), " {", absl::StrJoin(places, ","), "}, ", left, ", ", input(3),
               ", p", flags, ";}\"\n      : ", absl::StrJoin(outputs, ", "),
               "\n      : \"n\"(kAdds), \"n\"(kTransposeA), \"n\"(kTransposeB), \"l\"(b), ",
               from_registers ? R"("r"(a0), "r"(a1), "r"(a2), "r"(a3))" : R"("l"(a))", ");\n}\n");
    return name;
  }

  Registers emit_wgmma() {
    const int count = layout_.register_count();
    const bool from_zero = e_.facts[op_.operands[2]].constant == 0;
    // A sum that is still in flight has no other reader, and a copy of it would serialize the instructions.
    const auto running = std::ranges::find(e_.in_flight, op_.operands[2], &WgmmaInFlight::result);
    const bool continues = running != e_.in_flight.end() && running->earlier_iteration.empty();
    Registers acc = continues   ? running->accumulator
                    : from_zero ? e_.declare(sum_type_, count)
                                : e_.define(sum_type_, count, e_.operand(op_, 2, layout_)["i"]);
    const Registers words = places_[0] ? Registers{} : left_words();
    const std::string left = places_[0] ? descriptor(0) : "";
    const std::string right = descriptor(1);
    const int width = std::min(kMaxWgmmaColumns, static_cast<int>(blocks(1, 8).size()) * 8);
    const std::string function = wgmma_function(width);

    if (!from_zero && !continues) e_.out.line("pin(", acc.name, ");");
    e_.out.line("wgmma_fence();");
    for (int64_t k = 0; k < depth_; k += instruction_.depth) {
      for (const int64_t row : blocks(0, 16)) {
        const auto word = [&](std::string* text, int first) { *text += words[first / terms_in_word()]; };
        const std::string a = places_[0] ? advanced(left, 0, row * depth_ + k)
                                         : absl::StrJoin(left_fragment(row, k), ", ", word);
        for (const int64_t column : blocks(1, width)) {
          e_.out.line(function, "<", +(k > 0 || !from_zero), ", ", +is_transposed(0), ", ", +is_transposed(1),
                      ">(&", acc[layout_.register_of(row * columns_ + column)], ", ", a, ", ",
                      advanced(right, 1, k * columns_ + column), ");");
        }
      }
    }
    e_.out.line("wgmma_commit();");

    WgmmaInFlight wgmma{op_.result(), acc};
    const Pipeline& pipeline = e_.block.pipeline;
    for (const ir::Value operand : op_.operands) {
      if (pipeline.shared.contains(operand))
        wgmma.channels_read.insert(pipeline.slots[pipeline.shared.at(operand).slot].channel);
    }
    for (WgmmaInFlight& earlier : e_.in_flight)
      earlier.result = earlier.result == op_.operands[2] ? -1 : earlier.result;
    e_.in_flight.push_back(std::move(wgmma));
    if (scratch_bytes_ > 0) wait_for_all(e_);
    return acc;
  }

  void emit_mma(const Registers& acc) {
    const Layout left = left_layout();
    const Layout right = right_operand_layout(rows_, depth_, columns_, e_.warps);
    const Registers a = places_[0] ? e_.declare(dtype_, left.register_count()) : e_.operand(op_, 0, layout_);
    const Registers b = e_.declare(dtype_, right.register_count());
    const int64_t last = depth_ - instruction_.depth;
    for (int64_t k = 0; k < depth_; k += instruction_.depth) {
      if (places_[0])
        emit_transfer(e_, Direction::read, dtype_, a, left, *places_[0],
                      {left.register_of(last), left.register_of(k)});
      emit_transfer(e_, Direction::read, dtype_, b, right, *places_[1],
                    {right.register_of(last * columns_), right.register_of(k * columns_)});
      for (const int64_t row : blocks(0, 16)) {
        const std::string a_words =
            absl::StrJoin(left_fragment(row, k), ", ", [&](std::string* text, int half) {
              absl::StrAppend(text, "pack(", a[half], ", ", a[half + 1], ")");
            });
        for (const int64_t column : blocks(1, 8)) {
          const auto b_half = [&](int64_t term) {
            return b[right.register_of((k + term) * columns_ + column)];
          };
          e_.out.line("mma_", to_string(dtype_), "(&", acc[layout_.register_of(row * columns_ + column)],
                      ", &", acc[layout_.register_of((row + 8) * columns_ + column)], ", ", a_words,
                      ", pack(", b_half(0), ", ", b_half(1), "), pack(", b_half(8), ", ", b_half(9), "));");
        }
      }
    }
  }

  void emit_fma(const Registers& acc) {
    e_.out.line("#pragma unroll 2");
    const auto terms = e_.out.block("for (u32 k = 0; k < ", depth_, "; ++k)");
    std::array<std::string, 2> factors;
    for (int operand = 0; operand < 2; ++operand) {
      const auto& [base, tile] = *places_[operand];
      const Shape& shape = e_.type(op_.operands[operand]).shape;
      const auto offsets = [&](int axis) { return compose(coordinate_bits(shape, axis), tile.offsets); };
      const BitMap own = compose(axis_bits({rows_, columns_}, operand), offsets(operand));
      const std::string offset =
          plus(Emitter::coordinate(layout_, "i", own), moved("k", offsets(1 - operand)));
      factors[operand] = StrCat("*shared_array<", c_type(dtype_), ">(", base, " + swizzled<",
                                std::max(tile.swizzle, 16), ">(", offset, ", 0))");
      if (is_half(dtype_)) factors[operand] = StrCat("from_", to_string(dtype_), "(", factors[operand], ")");
    }
    e_.assign(acc, layout_.register_count(),
              StrCat("fmaf(", factors[0], ", ", factors[1], ", ", acc["i"], ")"));
  }

  Emitter& e_;
  const ir::Op& op_;
  const Layout& layout_;
  const MatrixInstruction& instruction_;
  DType dtype_;
  DType sum_type_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  std::array<std::optional<SharedPlace>, 2> places_;
  int scratch_bytes_ = 0;
};

}  // namespace

Registers emit_dot(Emitter& e, const ir::Op& op, const Layout& layout) { return Dot(e, op, layout).emit(); }

void wait_for(Emitter& e, const std::function<bool(const WgmmaInFlight&)>& needed) {
  auto count = static_cast<size_t>(e.in_flight.rend() -
                                   std::find_if(e.in_flight.rbegin(), e.in_flight.rend(), needed));
  if (count == 0) return;
  e.out.line("wgmma_wait<", e.in_flight.size() - count, ">();");
  for (; count > 0; --count, e.in_flight.pop_front()) {
    const WgmmaInFlight& done = e.in_flight.front();
    if (done.result >= 0) e.out.line("pin(", done.accumulator.name, ");");
    for (const int channel : done.releases) {
      if (done.earlier_iteration.empty()) {
        emit_release(e, channel);
      } else {
        e.out.line("if (", done.earlier_iteration, ") ",
                   release_statement(e, channel, StrCat("(", step_of(e, channel), " - 1)")));
      }
    }
  }
}

}  // namespace weft::jit::cuda
