// Operations in which threads trade values: by shuffles within a warp, and through scratch between warps.
#include <algorithm>
#include <bit>

#include "weft/jit/cuda/emit/emitter.h"

namespace weft::jit::cuda {
namespace {

/// An exchange larger than this takes several rounds, where it can.
constexpr int kRoundBytes = 8192;

using Names = std::vector<std::string>;
using Tuple = std::vector<Registers>;

/// A reduction and a scan both double, one bit of the axis at a time, the range that `totals` cover.
class Combination {
 public:
  Combination(Emitter& e, const ir::Op& op, const Layout& layout)
      : e_(e), op_(op), layout_(layout), scans_(op.kind == ir::OpKind::scan), kept_(layout.registers()) {
    for (size_t i = 0; i < op.operands.size(); ++i) {
      dtypes_.push_back(e.type(op.operands[i]).dtype);
      totals_.push_back(e.operand(op, i, layout));
      if (scans_) prefixes_.push_back(e.define(dtypes_[i], layout.register_count(), totals_[i]["i"]));
    }
  }

  Tuple run() {
    const Shape& shape = e_.type(op_.operands[0]).shape;
    BitMap bits = coordinate_bits(shape, op_.attribute(0));
    const BitMap thread_bits = invert(layout_.threads, layout_.bits);
    // A reduction may take any order, and registers first leave the least to exchange.
    if (!scans_) std::ranges::stable_sort(bits, {}, [&](int bit) { return thread_bits[bit]; });
    for (auto bit = bits.begin(); bit != bits.end(); ++bit) {
      if (!scans_ && thread_bits[*bit] >= kLaneBits && !is_kept(*bit)) collect_from_warps({bit, bits.end()});
      if (is_kept(*bit)) {
        merge_registers(*bit);
      } else {
        merge_threads(thread_bits[*bit]);
      }
    }
    return scans_ ? prefixes_ : totals_;
  }

 private:
  [[nodiscard]] int total_count() const { return 1 << kept_.size(); }
  [[nodiscard]] bool is_kept(int bit) const { return std::ranges::count(kept_, bit) > 0; }

  static Names at(const Tuple& tuple, const BitMap& map, int first = 0) {
    Names names;
    for (const Registers& registers : tuple) names.push_back(registers.renumbered(map, first)["i"]);
    return names;
  }

  /// Emits the combiner into the current block, and assigns its results to `to`.
  void combine(const Names& to, const Names& left, const Names& right) {
    const ir::Region& region = op_.regions[0];
    const Layout single = blocked_layout(1, e_.warps, 1);
    for (size_t i = 0; i < left.size(); ++i) {
      e_.hold(region.parameters[i], single, e_.define(dtypes_[i], 1, left[i]));
      e_.hold(region.parameters[left.size() + i], single, e_.define(dtypes_[i], 1, right[i]));
    }
    for (const ir::Op& op : region.ops) e_.hold(op.result(), single, emit_value(e_, op, single));
    for (size_t i = 0; i < to.size(); ++i) e_.out.line(to[i], " = ", e_.scalar(region.yields[i]), ";");
  }

  /// Puts `lower`, which is numbered like the totals, before each prefix for which `is_upper` holds.
  void extend_prefixes(const std::string& is_upper, const Tuple& lower, const BitMap& lower_bits) {
    if (!scans_) return;
    const Names prefix = at(prefixes_, identity_bits(static_cast<int>(layout_.registers().size())));
    const auto loop = e_.out.block(Source::unrolled("i", layout_.register_count()), " if (", is_upper, ")");
    combine(prefix, at(lower, compose(layout_.registers(), invert(lower_bits, layout_.bits))), prefix);
  }

  Tuple declare_totals() {
    Tuple tuple;
    for (const DType dtype : dtypes_) tuple.push_back(e_.declare(dtype, total_count()));
    return tuple;
  }

  void merge_registers(int bit) {
    const BitMap numbers = invert(kept_, layout_.bits);
    BitMap lower_bits = kept_;
    lower_bits[numbers[bit]] = kNoBit;
    extend_prefixes(StrCat("i & ", layout_.register_of(int64_t{1} << bit)), totals_, lower_bits);

    std::erase(kept_, bit);
    const Tuple merged = declare_totals();
    const BitMap lower = compose(kept_, numbers);
    const auto loop = e_.out.block(Source::unrolled("i", total_count()));
    combine(at(merged, identity_bits(static_cast<int>(kept_.size()))), at(totals_, lower),
            at(totals_, lower, 1 << numbers[bit]));
    totals_ = merged;
  }

  void merge_threads(int thread_bit) {
    const Tuple others =
        thread_bit < kLaneBits ? shuffle(thread_bit) : exchange({thread_bit}, /*flips=*/true);
    const std::string is_upper = StrCat("tid & ", 1 << thread_bit);
    extend_prefixes(is_upper, others, kept_);

    const Tuple merged = declare_totals();
    const BitMap same = identity_bits(static_cast<int>(kept_.size()));
    Names left = at(totals_, same);
    Names right = at(others, same);
    for (size_t i = 0; scans_ && i < left.size(); ++i) {
      const std::string own = std::exchange(left[i], StrCat(is_upper, " ? ", right[i], " : ", left[i]));
      right[i] = StrCat(is_upper, " ? ", own, " : ", right[i]);
    }
    const auto loop = e_.out.block(Source::unrolled("i", total_count()));
    combine(at(merged, same), left, right);
    totals_ = merged;
  }

  /// Turns the first few of these bits, which number warps, into bits of the totals' registers. One pair of
  /// barriers then serves them all.
  void collect_from_warps(BitMap bits) {
    constexpr int kMostTotals = 32;
    while (!bits.empty() && total_count() << bits.size() > kMostTotals) bits.pop_back();
    if (bits.size() < 2) return;
    totals_ = exchange(compose(bits, invert(layout_.threads, layout_.bits)), /*flips=*/false);
    kept_.insert(kept_.end(), bits.begin(), bits.end());
  }

  /// The totals of the lane whose number differs in `thread_bit`.
  Tuple shuffle(int thread_bit) {
    Tuple others = declare_totals();
    for (size_t t = 0; t < others.size(); ++t) {
      e_.assign(others[t], total_count(),
                StrCat("__shfl_xor_sync(~0u, ", totals_[t]["i"], ", ", 1 << thread_bit, ")"));
    }
    return others;
  }

  /// Other warps' totals: with `flips`, those of the thread whose number differs in `thread_bits`, and
  /// otherwise those of each thread that differs in nothing else, one after the other.
  Tuple exchange(const BitMap& thread_bits, bool flips) {
    const int64_t mask = move_bits(-1, thread_bits);
    const int sources = flips ? 1 : 1 << thread_bits.size();
    const std::string source =
        flips ? StrCat("tid ^ ", mask) : StrCat("(tid & ~", mask, ") + ", moved("j", thread_bits));
    Tuple others;
    int bytes_each = 0;
    for (const DType dtype : dtypes_) {
      others.push_back(e_.declare(dtype, sources * total_count()));
      bytes_each += size_of(dtype) * e_.threads();
    }
    const int batch = std::min(
        total_count(), static_cast<int>(std::bit_floor(std::max(1U, unsigned{kRoundBytes} / bytes_each))));
    e_.need_scratch(batch * bytes_each);
    const auto rounds = e_.out.block(Source::unrolled("first", total_count(), batch));
    for (const bool writes : {true, false}) {
      e_.synchronize();
      int offset = 0;
      for (size_t t = 0; t < others.size(); ++t) {
        const std::string cell = StrCat("shared_array<", c_type(dtypes_[t]), ">(scratch + ", offset, ")[i * ",
                                        e_.threads(), " + (", writes ? "tid" : source, ")]");
        const std::string copy =
            writes ? StrCat(cell, " = ", totals_[t]["(first + i)"])
                   : StrCat(Source::unrolled("j", sources), " ",
                            others[t][StrCat("(first + i + j * ", total_count(), ")")], " = ", cell);
        e_.out.line(Source::unrolled("i", batch), " ", copy, ";");
        offset += batch * size_of(dtypes_[t]) * e_.threads();
      }
    }
    return others;
  }

  Emitter& e_;
  const ir::Op& op_;
  const Layout& layout_;
  bool scans_;
  /// From the number of a register of the totals to an element's index.
  BitMap kept_;
  std::vector<DType> dtypes_;
  Tuple totals_;
  Tuple prefixes_;
};

/// Reorders the index bits that a conversion stores, if one side moves vectors and the other single elements,
/// as in a transpose. The vector comes first, and then the three lane bits that fill a row of banks with it.
/// The other side's lanes take the bits that the swizzle spreads over those banks.
void avoid_bank_conflicts(BitMap& stored, DType dtype, const Layout& vectors, const Layout& elements) {
  constexpr int kVectorBytes = ir::Parameter::kVectorBytes;
  const bool has_matrix_form = size_of(dtype) == 2 && elements.threads[2] == 0 && elements.threads[3] == 1;
  if (vectors.run_length() * size_of(dtype) < kVectorBytes || elements.run_length() > 1 || has_matrix_form)
    return;
  BitMap order = identity_bits(ir::log2_of(kVectorBytes / size_of(dtype)));
  order.insert(order.end(), vectors.threads.begin(), vectors.threads.begin() + 3);
  order.insert(order.end(), elements.threads.begin(), elements.threads.begin() + kLaneBits);
  std::ranges::stable_sort(stored, {},
                           [&](int bit) { return std::ranges::find(order, bit) - order.begin(); });
}

}  // namespace

std::vector<Registers> emit_combination(Emitter& e, const ir::Op& op, const Layout& layout) {
  return Combination(e, op, layout).run();
}

Registers emit_conversion(Emitter& e, DType dtype, const Registers& from, const Layout& layout,
                          const Layout& wanted) {
  // Bits that number registers in both layouts can count rounds instead of taking room.
  BitMap stored = identity_bits(layout.bits);
  BitMap round_bits;
  for (int bit = layout.bits - 1; bit >= 0 && (size_of(dtype) << stored.size()) > kRoundBytes; --bit) {
    if (std::ranges::count(layout.threads, bit) + std::ranges::count(wanted.threads, bit) > 0) continue;
    std::erase(stored, bit);
    round_bits.push_back(bit);
  }
  avoid_bank_conflicts(stored, dtype, layout, wanted);
  avoid_bank_conflicts(stored, dtype, wanted, layout);
  const int64_t elements = int64_t{1} << stored.size();
  const int64_t columns = std::min<int64_t>(elements, kPanelBytes / size_of(dtype));
  const SharedPlace place{"scratch", SharedTile::panels({elements / columns, columns}, size_of(dtype))
                                         .seen_through(invert(stored, layout.bits))};
  e.need_scratch(place.tile.bytes());

  Registers to = e.declare(dtype, wanted.register_count());
  for (int round = 0; round < 1 << round_bits.size(); ++round) {
    const auto subset = [&](const Layout& of) {
      return RegisterSubset{of.register_of(move_bits(-1, round_bits)),
                            of.register_of(move_bits(round, round_bits))};
    };
    e.synchronize();
    emit_transfer(e, Direction::write, dtype, from, layout, place, subset(layout));
    e.synchronize();
    emit_transfer(e, Direction::read, dtype, to, wanted, place, subset(wanted));
  }
  return to;
}

Registers emit_lookup(Emitter& e, const ir::Op& op, const Layout& layout) {
  const auto& [dtype, shape] = e.type(op.operands[0]);
  const Registers table = e.operand(op, 0, layout);
  const std::string index = e.operand(op, 1, layout)["i"];
  if (shape[0] <= kLanes) {
    // Lanes hold the table, repeated, and a shuffle takes its lane's number modulo 32.
    return e.define(dtype, layout.register_count(), StrCat("__shfl_sync(~0u, ", table[0], ", ", index, ")"));
  }
  const SharedPlace place{"scratch", SharedTile::panels(shape, size_of(dtype))};
  e.need_scratch(place.tile.bytes());
  e.synchronize();
  emit_transfer(e, Direction::write, dtype, table, *e.layouts.operand(op, 0, layout), place);
  e.synchronize();
  return e.define(dtype, layout.register_count(),
                  StrCat("shared_array<", c_type(dtype), ">(scratch)[", index, " & ", shape[0] - 1, "]"));
}

Registers emit_histogram(Emitter& e, const ir::Op& op, const Layout& layout) {
  const int64_t bins = e.type(op.result()).elements();
  const Layout source = *e.layouts.operand(op, 0, layout);
  const std::string value = e.operand(op, 0, layout)["i"];
  const std::string counts = "shared_array<i32>(scratch)";
  e.need_scratch(static_cast<int>(bins) * size_of(i32));
  e.synchronize();
  e.out.line("for (u32 bin = tid; bin < ", bins, "; bin += ", e.threads(), ") ", counts, "[bin] = 0;");
  e.synchronize();
  e.out.line("if (!(tid & ", source.copy_mask(), ")) ", Source::unrolled("i", source.register_count()),
             " if (u32(", value, ") < ", bins, ") atomicAdd(", counts, " + ", value, ", 1);");
  e.synchronize();
  return e.define(i32, layout.register_count(),
                  StrCat(counts, "[", Emitter::coordinate(layout, "i", identity_bits(layout.bits)), "]"));
}

}  // namespace weft::jit::cuda
