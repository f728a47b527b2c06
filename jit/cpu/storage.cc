#include "weft/jit/cpu/storage.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "weft/jit/cpu/arithmetic.h"

namespace weft::jit::cpu {
namespace {

/// How many times more elements than it needs one load may fetch, to be shuffled.
constexpr int64_t kMaxOverfetch = 4;

std::vector<int> counting_from(int start, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), start);
  return numbers;
}

bool spans_rows(const Storage& storage, const Position& position) {
  return !storage.row_strides.empty() && position.lane_offsets(storage.row_strides).back() != 0;
}

/// The places of the smallest aligned run of elements that holds all lanes, if the run is short and
/// the lanes keep their places in it as the loops go round.
std::optional<Places> window(const Storage& storage, const Position& position) {
  if (spans_rows(storage, position)) return std::nullopt;
  const auto last = static_cast<unsigned>(position.lane_offsets(storage.strides).back());
  const auto size = static_cast<size_t>(std::bit_width(last));
  Places places = first(storage.contiguous_places(), size);
  const auto moves = [&](int place) { return position.bits[place].source == Bit::Source::counter; };
  if (places.size() < size || last >= kMaxOverfetch * position.lanes || std::ranges::any_of(places, moves)) {
    return std::nullopt;
  }
  return places;
}

}  // namespace

Places Storage::contiguous_places() const {
  Places places;
  while (true) {
    const auto found = std::ranges::find(strides, int64_t{1} << places.size());
    if (found == strides.end()) return places;
    places.push_back(static_cast<int>(found - strides.begin()));
  }
}

Reg Storage::address(Builder& b, const Position& position) const {
  Reg start = base;
  if (!row_strides.empty()) {
    const auto find_row = [&] {
      return b.load({"ptr"}, b.offset(base, "ptr", position.offset(b, row_strides)));
    };
    // LLVM cannot tell that the loop's stores leave the table alone.
    start = position.varies(row_strides) ? find_row() : b.before_loop(find_row);
  }
  return b.offset(start, memory_element(dtype), position.offset(b, strides));
}

Reg Storage::read(Builder& b, const Position& position) const {
  const std::optional<Places> places = window(*this, position);
  if (!places) {
    const Reg lower = read(b, position.half(0));
    return b.shuffle(lower, read(b, position.half(1)), counting_from(0, position.lanes));
  }
  std::vector<int> picks = position.lane_offsets(strides);
  for (const int place : *places) {
    if (position.bits[place] != Bit{.number = 1}) continue;
    for (int& pick : picks) pick += static_cast<int>(strides[place]);
  }
  const int size = 1 << places->size();
  const Reg run = load_elements(b, dtype, size, address(b, position.with_constant(*places, 0)));
  return picks == counting_from(0, size) ? run : b.shuffle(run, picks);
}

void Storage::write(Builder& b, const Position& position, const Reg& value) const {
  if (!spans_rows(*this, position) && position.lane_offsets(strides) == counting_from(0, position.lanes)) {
    return store_elements(b, dtype, value, address(b, position));
  }
  const int lanes = position.lanes / 2;
  for (const int which : {0, 1})
    write(b, position.half(which), b.shuffle(value, counting_from(which * lanes, lanes)));
}

}  // namespace weft::jit::cpu
