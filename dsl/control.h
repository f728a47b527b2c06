// Loops and branches. Each body runs once, to be recorded; `break`, `return` and `goto` out of one
// are errors.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "weft/dsl/schedule.h"
#include "weft/dsl/tile.h"

namespace weft::dsl {

/// The iterator of a traced loop: it goes round once, and then closes the recorded region.
class LoopBody {
 public:
  struct End {};

  /// Opens a counted loop.
  LoopBody(const Operand& begin, const Operand& end, const Operand& step, int stages);
  /// Opens the parallel loop.
  LoopBody(const Scalar& count, const Scalar& bound, const Schedule& schedule, Location location);
  LoopBody(const LoopBody&) = delete;
  LoopBody& operator=(const LoopBody&) = delete;
  ~LoopBody();

  Scalar operator*() const;
  void operator++();
  bool operator!=(End /*end*/) const { return open_; }

 private:
  int32_t counter_ = 0;
  bool open_ = true;
  Location location_;
};

/// A sequential loop: see `range`.
class Range {
 public:
  Range(const Operand& begin, const Operand& end, const Operand& step)
      : begin_(begin), end_(end), step_(step) {}

  /// Software pipelining: lets the loads of `In` views run up to `stages` iterations ahead, as far as memory
  /// allows.
  [[nodiscard]] Range pipelined(int stages) const {
    Range range = *this;
    range.stages_ = stages;
    return range;
  }

  [[nodiscard]] LoopBody begin() const { return {begin_, end_, step_, stages_}; }
  [[nodiscard]] static LoopBody::End end() { return {}; }

 private:
  Operand begin_;
  Operand end_;
  Operand step_;
  int stages_ = 0;
};

/// begin, begin + step, ... below end, or with a negative step above it. A step that is a scalar may be 0,
/// which gives no iteration.
inline Range range(const Operand& begin, const Operand& end, const Operand& step) {
  return {begin, end, step};
}
inline Range range(const Operand& begin, const Operand& end, int64_t step = 1) { return {begin, end, step}; }
inline Range range(const Operand& end) { return {Operand(0, end.location()), end, 1}; }

/// A kernel's one parallel loop. Its iterations, the program instances, have no order and carry
/// nothing. `decode` turns an instance's number into what the loop's variable holds.
template <class Instance>
class Grid {
 public:
  using Decode = std::function<Instance(const Scalar&)>;

  /// `count` may be loaded from memory. `bound` is at least `count`, and is computed from sizes and
  /// scalar arguments alone, because the host needs it.
  Grid(const Scalar& count, const Scalar& bound, Decode decode, Location location)
      : count_(count), bound_(bound), decode_(std::move(decode)), location_(location) {}

  /// Settings that `schedule` leaves at their defaults stay as they were.
  [[nodiscard]] Grid scheduled(const Schedule& schedule) const {
    Grid grid = *this;
    grid.schedule_ = {.warps = schedule.warps == Schedule().warps ? schedule_.warps : schedule.warps,
                      .persistent = schedule.persistent || schedule_.persistent,
                      .ping_pong = schedule.ping_pong || schedule_.ping_pong,
                      .paired = schedule.paired || schedule_.paired,
                      .staggered = schedule.staggered || schedule_.staggered};
    return grid;
  }
  [[nodiscard]] Grid warps(int count) const {
    Grid grid = *this;
    grid.schedule_.warps = count;
    return grid;
  }

  class Iterator : public LoopBody {
   public:
    explicit Iterator(const Grid& grid)
        : LoopBody(grid.count_, grid.bound_, grid.schedule_, grid.location_), decode_(grid.decode_) {}
    Instance operator*() const { return decode_(LoopBody::operator*()); }

   private:
    Decode decode_;
  };
  [[nodiscard]] Iterator begin() const { return Iterator(*this); }
  [[nodiscard]] static LoopBody::End end() { return {}; }

 private:
  Scalar count_;
  Scalar bound_;
  Decode decode_;
  Schedule schedule_;
  Location location_;
};

/// Instances numbered from 0 along one, two or three axes; the last varies fastest.
Grid<Scalar> grid(const Operand& count);
Grid<std::array<Scalar, 2>> grid(const Operand& outer, const Operand& inner);
Grid<std::array<Scalar, 3>> grid(const Operand& outer, const Operand& middle, const Operand& inner);

/// One instance for each tile that covers a line or a matrix; the loop's variable is its origin.
Grid<Scalar> tiles(const Operand& size, int64_t extent);
Grid<std::array<Scalar, 2>> tiles(const Operand& rows, int64_t row_extent, const Operand& columns,
                                  int64_t column_extent);

/// The row and column of cell `number` in a swizzled order, as Triton's GROUP_M gives it. The matrix is
/// walked in bands of `band` rows, down each column of a band in turn. Instances that run together then share
/// their operands in the cache. A remainder of up to a quarter of a band joins the last band.
std::array<Scalar, 2> banded(const Operand& number, const Scalar& rows, const Scalar& columns, int64_t band);

/// Runs `then` if the scalar `condition` holds, else `otherwise`.
void when(const Operand& condition, const std::function<void()>& then,
          const std::function<void()>& otherwise = {});

/// Runs `body` as long as `condition` gives true. Instances have no order, so a loop that only another
/// instance could end is refused, and that includes a spin lock.
void repeat_while(const std::function<Scalar()>& condition, const std::function<void()>& body,
                  Location location = Location::current());

}  // namespace weft::dsl
