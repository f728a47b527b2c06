// Moves between registers and shared memory, with the widest instruction that the two layouts allow.
#include <algorithm>
#include <optional>

#include "weft/jit/cuda/emit/emitter.h"

namespace weft::jit::cuda {
namespace {

constexpr int kPieceBytes = 16;

/// The offset for a thread's and a register's part, each given as an expression before the swizzle.
std::string combined_offset(const SharedPlace& place, const std::string& of_thread,
                            const std::string& of_register) {
  if (place.tile.swizzle == 0) return plus(plus(place.base, of_thread), of_register);
  return StrCat(place.base, " + swizzled<", place.tile.swizzle, ">(", of_thread, ", ", of_register, ")");
}

/// ldmatrix and stmatrix move four 8×8 matrices of halves. Each lane names one row of 16 bytes.
struct MatrixForm {
  bool transposed;
  /// From a thread's number to the offset of its row.
  BitMap rows;
};

/// `threads` and `registers` map to byte offsets.
std::optional<MatrixForm> matrix_form(const BitMap& threads, const BitMap& registers) {
  if (registers.size() < 3) return std::nullopt;
  const BitMap along{registers[0], threads[0], threads[1]};
  const BitMap across{threads[2], threads[3], threads[4]};
  const BitMap contiguous{1, 2, 3};
  if (along != contiguous && across != contiguous) return std::nullopt;
  MatrixForm form{across == contiguous, threads};
  std::ranges::copy(form.transposed ? along : across, form.rows.begin());
  form.rows[3] = registers[1];
  form.rows[4] = registers[2];
  if (std::ranges::count(form.rows.begin(), form.rows.begin() + kLaneBits, kNoBit) > 0) return std::nullopt;
  return form;
}

}  // namespace

std::string shared_offset(const SharedPlace& place, const Layout& layout, const std::string& number) {
  return combined_offset(place, moved("tid", compose(layout.threads, place.tile.offsets)),
                         moved(number, compose(layout.registers(), place.tile.offsets)));
}

void emit_transfer(Emitter& e, Direction direction, DType dtype, const Registers& registers,
                   const Layout& layout, const SharedPlace& place, RegisterSubset subset) {
  const bool reads = direction == Direction::read;
  const BitMap all_offsets = compose(layout.registers(), place.tile.offsets);
  BitMap chosen = identity_bits(static_cast<int>(all_offsets.size()));
  std::erase_if(chosen, [&](int bit) { return (subset.mask >> bit & 1) != 0; });
  // What is contiguous goes first, and otherwise the bit before a lane's first, which pairs halves in a word.
  const BitMap index_bits = layout.registers();
  std::ranges::stable_sort(chosen, {}, [&](int bit) {
    const bool contiguous = all_offsets[bit] != kNoBit && (1 << all_offsets[bit]) < kPieceBytes;
    return contiguous ? all_offsets[bit] : kPieceBytes - (index_bits[bit] + 1 == layout.threads[0] ? 1 : 0);
  });
  const Registers part = registers.renumbered(chosen, subset.value);
  const BitMap offsets = compose(chosen, all_offsets);

  BitMap threads = compose(layout.threads, place.tile.offsets);
  std::string instruction = reads ? "read_shared" : "write_shared";
  int run = 0;
  while (run < std::ssize(offsets) && offsets[run] == ir::log2_of(size_of(dtype)) + run &&
         (1 << offsets[run]) < kPieceBytes)
    ++run;
  const bool has_instruction = c_type(dtype) == "u16" && (reads || e.block.target.features.stmatrix);
  if (const auto form = has_instruction ? matrix_form(threads, offsets) : std::nullopt) {
    instruction = StrCat(reads ? "read_matrices<" : "write_matrices<", form->transposed ? "true>" : "false>");
    threads = form->rows;
    run = 3;
  }

  const int length = 1 << run;
  const std::string offset = combined_offset(
      place, moved("tid", threads), plus(moved("i", offsets), StrCat(move_bits(subset.value, all_offsets))));
  const auto loop = e.out.block(Source::unrolled("i", 1 << chosen.size(), length));
  e.out.line(c_type(dtype), " piece[", length, "];");
  if (!reads) e.out.line(Source::unrolled("j", length), " piece[j] = ", part["(i + j)"], ";");
  e.out.line(instruction, "(piece, ", offset, ");");
  if (reads) e.out.line(Source::unrolled("j", length), " ", part["(i + j)"], " = piece[j];");
}

}  // namespace weft::jit::cuda
