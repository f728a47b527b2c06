#include "weft/jit/cpu/position.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace weft::jit::cpu {

Places places_of(const Shape& shape) {
  Places places(ir::log2_of(element_count(shape)));
  std::iota(places.begin(), places.end(), 0);
  return places;
}

Places places_of(const Shape& shape, int axis) {
  Places places(ir::log2_of(shape[axis]));
  std::iota(places.begin(), places.end(),
            ir::log2_of(element_count({shape.begin() + axis + 1, shape.end()})));
  return places;
}

Places without(Places places, const Places& removed) {
  std::erase_if(places, [&](int place) { return std::ranges::count(removed, place) > 0; });
  return places;
}

Places first(Places places, size_t count) {
  places.resize(std::min(places.size(), count));
  return places;
}

Strides dense_strides(const Shape& shape) { return coordinate_strides(shape, places_of(shape)); }

Strides coordinate_strides(const Shape& shape, const Places& places) {
  Strides strides(ir::log2_of(element_count(shape)));
  for (size_t i = 0; i < places.size(); ++i) strides[places[i]] = int64_t{1} << i;
  return strides;
}

Position Position::with_lanes(const Places& places) const {
  Position result = *this;
  result.lanes = 1 << places.size();
  for (size_t i = 0; i < places.size(); ++i)
    result.bits[places[i]] = {Bit::Source::lane, static_cast<int>(i)};
  return result;
}

Position Position::with_constant(const Places& places, int64_t value) const {
  Position result = *this;
  for (size_t i = 0; i < places.size(); ++i)
    result.bits[places[i]] = {.number = static_cast<int>(value >> i & 1)};
  return result;
}

Position Position::half(int which) const {
  Position result = *this;
  result.lanes /= 2;
  std::ranges::replace(result.bits, Bit{Bit::Source::lane, ir::log2_of(result.lanes)}, Bit{.number = which});
  return result;
}

Position Position::selected(const Places& places) const {
  Position result = *this;
  result.bits.clear();
  for (const int place : places) result.bits.push_back(bits[place]);
  return result;
}

Position Position::before_broadcast(const Shape& source, const Shape& result) const {
  Places kept = places_of(result);
  for (int axis = 0; axis < std::ssize(result); ++axis) {
    if (source.empty() || source[axis] == 1) kept = without(kept, places_of(result, axis));
  }
  return selected(kept);
}

bool Position::varies(const Strides& strides) const {
  for (size_t place = 0; place < bits.size(); ++place) {
    if (strides[place] != 0 && bits[place].counter == innermost) return true;
  }
  return innermost.empty();
}

Reg Position::offset(Builder& b, const Strides& strides) const {
  int64_t fixed = 0;
  std::optional<Reg> sum;
  for (size_t place = 0; place < bits.size(); ++place) {
    const Bit& low = bits[place];
    const int64_t stride = strides[place];
    if (low.source == Bit::Source::constant) fixed += low.number * stride;
    if (low.source != Bit::Source::counter || stride == 0) continue;

    // Neighbouring bits of a counter whose strides double make one term.
    int run = 1;
    while (place + 1 < bits.size() && bits[place + 1].counter == low.counter &&
           bits[place + 1].number == low.number + run && strides[place + 1] == stride << run) {
      ++run;
      ++place;
    }
    Reg term{{"i64"}, low.counter};
    if (low.number > 0) term = b.binary("lshr", term, low.number);
    if (!bits[place].highest) term = b.binary("and", term, (int64_t{1} << run) - 1);
    term = b.binary("mul nsw", term, stride);
    sum = sum ? b.binary("add nsw", *sum, term) : term;
  }
  if (!sum) return index(fixed);
  return fixed == 0 ? *sum : b.binary("add nsw", *sum, fixed);
}

std::vector<int> Position::lane_offsets(const Strides& strides) const {
  std::vector<int> offsets(lanes);
  for (size_t place = 0; place < bits.size(); ++place) {
    if (bits[place].source != Bit::Source::lane) continue;
    for (int lane = 0; lane < lanes; ++lane) {
      offsets[lane] += (lane >> bits[place].number & 1) * static_cast<int>(strides[place]);
    }
  }
  return offsets;
}

void for_each(Builder& b, const Position& outer, const Places& places,
              const std::function<void(const Position&)>& body, const std::optional<Reg>& limit) {
  if (places.empty()) return body(outer);
  b.loop(index(0), limit.value_or(index(int64_t{1} << places.size())), 1, [&](const Reg& counter) {
    Position position = outer;
    position.innermost = counter.name;
    for (size_t i = 0; i < places.size(); ++i) {
      position.bits[places[i]] = {Bit::Source::counter, static_cast<int>(i), counter.name,
                                  i + 1 == places.size()};
    }
    body(position);
  });
}

}  // namespace weft::jit::cpu
