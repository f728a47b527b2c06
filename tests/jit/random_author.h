// Writes random kernels, which mix the language's features in ways that no one thought to.
//
// Every back end must give the same bits, so floats only ever hold whole numbers that no order of summing
// rounds. Those in variables and in memory are "small", at most kSmall in size. An operation that makes
// numbers grow takes small ones, and its result stays below 2^24. Integers wrap, and may hold anything.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "weft/dsl/algorithm.h"
#include "weft/dsl/functions.h"
#include "weft/dsl/kernel.h"

namespace weft::test {

class Dice {
 public:
  explicit Dice(uint32_t seed) : random_(seed) {}

  int below(int64_t end) { return static_cast<int>(random_() % end); }
  bool one_in(int count) { return below(count) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  DType dtype() { return pick({boolean, u8, i8, i16, u16, i32, i32, u32, i64, f16, bf16, bf16, f32, f32}); }

 private:
  std::mt19937 random_;
};

/// Traces one instance of the program of one seed: statements over a few variables.
class RandomAuthor : Dice {
 public:
  static constexpr int kVariables = 4;
  static constexpr int64_t kSide = 64;

  /// All have three dimensions. `totals` is shared by the instances, and only added to.
  struct Views {
    std::array<dsl::In, 2> inputs;
    dsl::InOut state;
    dsl::Out totals;
    dsl::Out results;
  };

  RandomAuthor(uint32_t seed, Views views, const dsl::Scalar& instance, int warps)
      : Dice(seed), views_(std::move(views)), scalars_{instance}, room_(std::min(warps * 32 * 8, 2048)) {}

  void write() {
    const Shape common = shape();
    variables_.reserve(kVariables);
    for (int i = 0; i < kVariables; ++i)
      variables_.push_back(converted(load(input(), i < 2 ? common : shape()), dtype()));
    statements(3, 3);
    for (int i = 0; i < kVariables; ++i) {
      const Tile& variable = variables_[i];
      const int64_t count = element_count(variable.shape());
      const Tile matrix = variable.rank() == 2
                              ? variable
                              : variable.reshape({ceil_div(count, kSide), std::min(count, kSide)});
      views_.results[i].store({0, 0}, converted(matrix, views_.results.dtype()));
    }
  }

 private:
  using Tile = dsl::Tile;
  using Scalar = dsl::Scalar;

  static constexpr int kSmall = 64;

  int64_t extent() { return pick({1, 2, 4, 8, 16, 16, 32, 32, 64}); }

  static Shape cut(Shape extents, int64_t elements) {
    while (element_count(extents) > elements) *std::ranges::max_element(extents) /= 2;
    return extents;
  }

  Shape shape() {
    if (one_in(8)) return {kSide, room_ / kSide};
    Shape extents(pick({0, 1, 2, 2, 2, 2, 3, 3, 4}));
    for (int64_t& size : extents) size = extent();
    return cut(extents, room_ / pick({1, 2, 4}));
  }

  const dsl::In& input() { return views_.inputs.at(below(2)); }
  /// The instance's number or a loop's counter, which is known only at run time.
  const Scalar& steer() { return scalars_[below(std::ssize(scalars_))]; }

  /// Keeps the low bits.
  static Tile reduced(const Tile& x) {
    using namespace dsl;
    if (is_float(x.dtype())) return x - floor(x * (1.0 / kSmall)) * kSmall - kSmall / 2;
    return (x.to(i32) & (kSmall - 1)) - kSmall / 2;
  }

  /// The result is fit for a variable or for memory.
  static Tile converted(const Tile& x, DType to) {
    if (!is_float(to)) return is_float(x.dtype()) && to != i64 ? x.to(i32).to(to) : x.to(to);
    return is_half(x.dtype()) || x.dtype() == boolean ? x.to(to) : reduced(x).to(to);
  }

  /// Repeats or cuts `x` to `to`.
  Tile fitted(const Tile& x, const Shape& to) {
    Shape from = x.shape();
    if (element_count(from) == element_count(to)) return x.reshape(to);
    if (to.empty()) return fitted(x, {1}).reshape(to);
    for (; from.size() > to.size(); from.erase(from.begin())) from[1] *= from[0];
    from.insert(from.begin(), to.size() - from.size(), 1);
    const Tile tile = x.reshape(from);
    for (int axis = 0; axis < tile.rank(); ++axis) {
      if (from[axis] <= to[axis]) continue;
      // For a thin slice, each GPU thread names much of the tile, which is slow to compile.
      if (from[axis] > 4 * to[axis] && element_count(from) > 128)
        return fitted(dsl::max(tile, axis).to(x.dtype()), to);
      return fitted(tile.slice(axis, below(from[axis] / to[axis]) * to[axis], to[axis]), to);
    }
    const auto axis = static_cast<int>(std::ranges::mismatch(from, to).in1 - from.begin());
    if (from[axis] > 1) return fitted(concat(tile, where(tile > 3, 1, tile).to(x.dtype()), axis), to);
    from[axis] = to[axis];
    return fitted(tile.broadcast(from), to);
  }

  /// A view of `rank` dimensions within `view`.
  template <class AnyView>
  AnyView part(AnyView view, size_t rank) {
    while (std::cmp_greater(view.rank(), rank))
      view = view.select(one_in(6) ? below(view.rank()) : 0, steer() % 3);
    if (rank == 0 || !one_in(5)) return view;
    const Scalar begin = steer() * pick({0, 3, 8});
    return view.slice({begin, begin + below(50)}, one_in(3) ? below(view.rank()) : 0);
  }

  /// With `distinct`, a scatter there names no place twice.
  dsl::Indices origin(const Shape& tile, bool distinct) {
    dsl::Indices indices;
    for (const int64_t size : tile) {
      if (!one_in(8)) {
        const int scale = tile.size() == 3 && indices.empty() ? 0 : pick({0, 0, 1, 8, 8});
        indices.emplace_back(steer() * scale + pick({0, 0, 0, 0, 8, 1, -1}));
      } else if (distinct) {
        indices.emplace_back((dsl::iota(size) ^ below(size)) + steer() - 1);
      } else {
        indices.emplace_back(reduced(expression({size}, 0)).to(i32) + kSmall / 2 - 1);
      }
    }
    return indices;
  }

  template <class AnyView>
  Tile load(const AnyView& view, const Shape& s) {
    if (s.size() > 3) return load(view, {s[0] * s[1], s[2], s[3]}).reshape(s);
    const AnyView from = part(view, s.size());
    const dsl::Indices at = origin(s, /*distinct=*/false);
    if (one_in(20)) return from.inside(at, s);
    return from.load(at, s, one_in(4) ? 1 : 0);
  }

  void write_memory() {
    Shape s = shape();
    s.resize(std::min<size_t>(s.size(), 3));
    const Tile value = expression(s, 1);
    const dsl::Indices at = origin(s, /*distinct=*/true);
    if (one_in(3))
      return part(views_.totals, s.size()).atomic_add(at, converted(value, views_.totals.dtype()));
    part(views_.state, s.size()).store(at, converted(value, views_.state.dtype()));
  }

  Tile small(const Shape& s, int depth) {
    const Tile x = expression(s, depth);
    return is_half(x.dtype()) || (depth == 0 && x.dtype() == f32) ? x : reduced(x);
  }

  Tile integers(const Shape& s, int depth) {
    const Tile x = expression(s, depth);
    return is_float(x.dtype()) ? x.to(pick({i32, i64})) : x;
  }

  /// A shape that broadcasts to `s`.
  Shape narrower(Shape s) {
    for (int64_t& size : s) size = one_in(3) ? 1 : size;
    if (!s.empty() && one_in(4)) s.erase(s.begin());
    return s;
  }

  Tile expression(const Shape& s, int depth) {
    if (depth == 0 && (variables_.empty() || one_in(4))) return load(input(), s);
    if (depth == 0) return fitted(variables_[below(std::ssize(variables_))], s);
    switch (below(13)) {
      case 0:
      case 1: return arithmetic(s, depth - 1);
      case 2: return integer_arithmetic(s, depth - 1);
      case 3: return rearrangement(s, depth - 1);
      case 4: return s.empty() ? sum(small(shape(), depth - 1)) : reduction(s, depth - 1);
      case 5: return s.empty() ? steer() : prefixes(s, depth - 1);
      case 6:
        return s.size() == 2 ? product(s, depth - 1)
                             : fitted(product(cut({extent(), extent()}, room_), depth - 1), s);
      case 7: return look_up(s, depth - 1);
      case 8: return load(views_.state, s);
      case 9: return function(s, depth - 1);
      case 10: return s.empty() ? counts(s, depth - 1) : algorithm(s, depth - 1);
      case 11: return update(s, depth - 1);
      default: return converted(fitted(expression(shape(), depth - 1), s), dtype());
    }
  }

  Tile arithmetic(const Shape& s, int depth) {
    using namespace dsl;
    const Tile a = small(s, depth);
    const Tile b = small(narrower(s), depth);
    switch (below(8)) {
      case 0: return a * b + small(narrower(s), 0);
      case 1: return where(a < b, -a, b + 1);
      case 2: return maximum(a, b) - minimum(abs(a), 5) * steer();
      case 3: return (a <= b) ^ (a == 1);
      case 4: return floor(sqrt(abs(a * b).to(f32)) + 0.001);
      case 5: return floor(exp2(minimum(abs(a), 9).to(f32)) + 0.5) + b;
      case 6: return ((a.to(f16) - b.to(f16)).to(f16) * b.to(f16)).to(f16).to(f32);
      default: return a - b;
    }
  }

  /// No value that is rounded here lies near a tie.
  Tile function(const Shape& s, int depth) {
    using namespace dsl;
    const Tile a = small(s, depth);
    const Tile b = small(narrower(s), 0);
    switch (below(8)) {
      case 0: return round(tanh(a) * 8) + round(erf(b) * 8);
      case 1: return round(log1p(abs(a)) * 2) + round(expm1(minimum(b, 5)));
      case 2: return round(pow(a, b.to(i32) & 3));
      case 3: return ceil(a * 0.25) + round(b * 0.5);
      case 4: return fma(a, b, a);
      case 5: return saturating_cast(a * b * 8, pick({u8, i8, i16, u16, u32}));
      case 6: return saturating_cast(integers(s, 0) * 40503, pick({u8, i8, i16, u16, i32, u32}));
      default: {
        const Tile wide = integers(s, 0) * pick<int64_t>({0x7654321, 0x765432101234567});
        return mul_high(wide, a.to(i32) * 0x1234567);
      }
    }
  }

  Tile algorithm(const Shape& s, int depth) {
    using namespace dsl;
    const int axis = below(std::ssize(s));
    const Tile a = small(s, depth);
    // Back ends may differ in the sign of a zero, which would decide positions.
    const Tile keys = (a + 0).to(a.dtype());
    const SortOrder order = pick({SortOrder::ascending, SortOrder::descending});
    switch (below(9)) {
      case 0: return sort(a, axis, order);
      case 1: return argsort(keys, axis, order);
      case 2: {
        const auto [values, indices] = top_k(keys, axis, std::min(s[axis], pick<int64_t>({1, 2, 8})));
        return fitted(values * kSmall + indices, s);
      }
      case 3: return a + argmin(a, axis);
      case 4: return flip(a, axis);
      case 5: return gather(a, axis, integers(s, 0).to(i32));
      case 6: return shift(a, axis, steer() - 2, 1);
      case 7: return reverse_cumsum(a, axis);
      default: return counts(s, 0) + a;
    }
  }

  Tile counts(const Shape& s, int depth) {
    const Tile values = integers(shape(), depth);
    return fitted(dsl::histogram(values, pick({1, 4, 32, 256})), s);
  }

  /// An atomic update of the instance's own state, at distinct places of which some lie outside it.
  Tile update(const Shape& s, int depth) {
    using namespace dsl;
    const InOut& state = views_.state;
    const DType type = state.dtype();
    if (size_of(type) < 4 && !is_half(type)) return algorithm(s.empty() ? Shape{1} : s, depth).reshape(s);
    const Tile number = (iota(element_count(s)) ^ below(element_count(s))).reshape(s);
    const Indices at{steer() % 3, number / 32, number % 32 - 1};
    const Tile value = converted(expression(s, depth), type);
    const auto order = pick({std::memory_order_relaxed, std::memory_order_acquire, std::memory_order_release,
                             std::memory_order_acq_rel});
    switch (is_half(type) ? 0 : below(type == f32 ? 5 : 8)) {
      case 0: {
        const Tile old = state.fetch_add_at(at, value, order);
        if (is_float(type)) state.store_at(at, reduced(state.at(at)));
        return old;
      }
      case 1: return state.fetch_min_at(at, value, order);
      case 2: return state.fetch_max_at(at, value, order);
      case 3: return state.exchange_at(at, value, order);
      case 4: return state.compare_exchange_at(at, where(value > 0, state.at(at), 77), value, order);
      case 5: return state.fetch_and_at(at, value, order);
      case 6: return state.fetch_or_at(at, value, order);
      default: return state.fetch_xor_at(at, value, order);
    }
  }

  Tile integer_arithmetic(const Shape& s, int depth) {
    using namespace dsl;
    const Tile a = integers(s, depth);
    const Tile b = integers(narrower(s), depth);
    switch (below(7)) {
      case 0: return a * 40503 + b;
      case 1: return (a << (b & 7)) ^ (a >> below(9));
      case 2: return a / ((b & 15) + 1) + a % pick({2, 3, 8});
      case 3: return where(a > b, ~(a + 1), a | b);
      case 4: return a.to(i32).bitcast(u32) >> 3;
      case 5:
        return s.empty() ? a + b : split(unpack((a.to(i32) & 0x00FF00FF) | 0x64006400, f16)).second.to(i32);
      default: return s.empty() ? a * b : a * b + iota(s.back());
    }
  }

  Tile rearrangement(const Shape& s, int depth) {
    if (!s.empty() && one_in(3)) {
      const Tile a = small(s, depth);
      const Tile pairs = join(a, (a * -1).to(a.dtype()));
      return one_in(2) ? dsl::split(pairs).second : fitted(pairs, s);
    }
    Shape axes(s.size());
    std::iota(axes.begin(), axes.end(), 0);
    for (size_t i = 1; i < axes.size(); ++i) std::swap(axes[i], axes[below(std::ssize(axes))]);
    Shape before(s.size());
    for (size_t i = 0; i < s.size(); ++i) before[axes[i]] = s[i];
    return expression(before, depth).permuted(axes);
  }

  Tile reduction(const Shape& s, int depth) {
    using namespace dsl;
    const int axis = below(std::ssize(s));
    const Tile a = small(s, depth);
    switch (below(5)) {
      case 0: return a - max(a, axis);
      case 1: return a + argmax(a, axis);
      case 2: return min(a, axis).broadcast(s);
      case 3:
        return reduce(integers(s, 0) + 0, axis, [](const Tile& x, const Tile& y) { return x ^ y; })
            .broadcast(s);
      default: return small(s, 0) + sum(a, axis);
    }
  }

  Tile prefixes(const Shape& s, int depth) {
    using namespace dsl;
    const int axis = below(std::ssize(s));
    const Tile a = small(s, depth);
    if (one_in(2)) return cumsum(a, axis);
    // Sums that start again at each flag, which do not commute.
    return scan({a + 0, small(s, 0) > 5}, axis, [](const Tiles& left, const Tiles& right) {
      return Tiles{where(right[1], right[0], left[0] + right[0]), left[1] | right[1]};
    })[0];
  }

  Tile look_up(const Shape& s, int depth) {
    const Tile index = integers(s, depth).to(i32);
    if (one_in(2)) return lookup(expression({extent()}, 0), index);
    return input().at({steer(), index & 63, integers(narrower(s), 0).to(i32) & 7}, 1);
  }

  /// Of one of the inputs' types if that is a float, so that tiles can go from memory straight to the
  /// product.
  DType factor_type() {
    return is_float(views_.inputs[0].dtype()) ? views_.inputs[0].dtype() : pick({f16, bf16, f32});
  }
  dsl::Precision precision() { return pick({dsl::Precision::full, dsl::Precision::tf32}); }

  Tile factor(const Shape& s, DType type, int depth) {
    if (one_in(3)) return small(s, depth).to(type);
    return one_in(2) ? load(input(), s).to(type) : load(input(), {s[1], s[0]}).to(type).transposed();
  }

  Tile product(const Shape& s, int depth) {
    const int64_t terms = std::min(extent(), std::max<int64_t>(room_ / std::max(s[0], s[1]), 1));
    const DType type = factor_type();
    const Tile a = factor({s[0], terms}, type, depth);
    if (s[0] > 1 && terms * s[1] < room_ && one_in(4)) {
      const Tile stack = small({2, terms, s[1]}, 0).to(type);
      return dot(a.reshape({2, s[0] / 2, terms}), stack, 0, precision()).reshape(s);
    }
    const Tile b = factor({terms, s[1]}, type, depth);
    const Tile start = one_in(2) ? Tile(0.0F) : small(s, depth);
    return dot(a, b, start, precision());
  }

  /// Calls `body` in a counted loop of a few turns, or none.
  template <class Body>
  void loop(const Body& body) {
    const Scalar turns = one_in(3) ? integers({}, 1).to(i32) & 3 : steer() % 4;
    const Scalar end = turns + below(2);
    const std::array ranges{dsl::range(0, end, pick({1, 1, 2})), dsl::range(end, 0, -pick({1, 2})),
                            dsl::range(1, end, steer() % 4 - 1)};
    for (const Scalar turn : ranges.at(pick({0, 0, 0, 1, 2})).pipelined(below(4))) {
      scalars_.push_back(turn);
      body();
      scalars_.pop_back();
    }
  }

  /// The main loop of a matrix product. As in attention, its left factor may be a product itself, of a tile
  /// that the loop does not change.
  Tile accumulated() {
    const int64_t rows = std::min(room_ / 16, pick<int64_t>({16, 32, kSide, kSide}));
    const Shape s{rows, std::min(room_ / rows, pick<int64_t>({16, 32, kSide}))};
    const int64_t terms = pick({16, 16, 32, 64});
    const DType type = factor_type();
    const Tile steady = factor({s[0], pick({16, 16, 32, 64})}, type, 0);
    const bool chained = one_in(2);
    Tile total = dsl::zeros(s);
    loop([&] {
      const Tile a = chained ? reduced(dot(steady, factor({steady.extent(1), terms}, type, 0))).to(type)
                             : factor({s[0], terms}, type, 0);
      const Tile b = factor({terms, s[1]}, type, 0);
      total = dot(a, b, total, precision());
    });
    return total;
  }

  void statements(int count, int depth) {
    for (int i = 0; i < count; ++i) statement(variables_[below(kVariables)], depth);
  }

  void statement(Tile& target, int depth) {
    const auto assign = [&](const Tile& value) { target = converted(value, target.dtype()); };
    const auto nested = [&] { statements(1 + below(2), depth - 1); };
    switch (below(depth > 0 ? 11 : 7)) {
      case 0: return assign(expression(target.shape(), below(2) * 3));
      case 1: return assign(expression(target.shape(), 1));
      case 2: return assign(expression(target.shape(), 2));
      case 3: return assign(reduced(target) + small(target.shape(), 1));
      case 4:
      case 5: return write_memory();
      case 6: return assign(fitted(accumulated(), target.shape()));
      case 7:
      case 8: return loop(nested);
      case 9: {
        const Scalar holds = one_in(2) ? steer() > below(3) : small({}, 1) < 0;
        return dsl::when(holds, nested, [&] { statements(below(2), depth - 1); });
      }
      default: {
        Scalar left = steer() % 3;
        dsl::repeat_while([&] { return left > 0; },
                          [&] {
                            nested();
                            left -= 1;
                          });
      }
    }
  }

  Views views_;
  /// A vector would copy them as it grew, and a copy is a new variable.
  std::deque<Scalar> scalars_;
  std::vector<Tile> variables_;
  /// The elements of a large tile. With more for each thread, a GPU's compiler would take most of the time.
  int64_t room_;
};

}  // namespace weft::test
