#include "weft/dsl/control.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <string_view>

#include "weft/dsl/builder.h"
#include "weft/dsl/functions.h"
#include "weft/dsl/math.h"
#include "weft/dsl/waiting.h"

namespace weft::dsl {
namespace {

using ir::OpKind;

constexpr int kMaxWarps = 16;
constexpr int kMaxStages = 16;
/// The IR's loops take a positive step that cannot carry an index past 2^31. Other loops count their trips.
constexpr int64_t kMaxStep = ir::kMaxTileElements * 8;

/// The bare name in a signature such as "void weft::ops::{anonymous}::gemm(weft::dsl::In)".
std::string function_name(std::string_view signature) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (size_t end = signature.find('('); end != std::string_view::npos; end = signature.find('(', end + 1)) {
    size_t begin = end;
    while (begin > 0 && is_word(signature[begin - 1])) --begin;
    if (begin < end) return std::string(signature.substr(begin, end - begin));
  }
  return "kernel";
}

/// An axis with no instances empties the grid, whatever the others' signs.
Scalar instances(const Operand& count) {
  Builder("grid", count.location()).need_integer_scalar("a count", count);
  return maximum(count, 0);
}

void need_positive(const Builder& build, const char* what, int64_t value) {
  if (value < 1) build.refuse(absl::StrCat(what, " is ", value, ", needs to be positive"));
}

Scalar tile_count(const Operand& size, int64_t extent) {
  need_positive({"tiles", size.location()}, "an extent", extent);
  return ceil_div(instances(size), extent);
}

/// The iterations of a loop with any step. The distance between two i32 may need more bits.
Scalar trip_count(const Operand& begin, const Operand& end, const Operand& step) {
  return where(step == 0, 0, ceil_div(Tile(end).to(i64) - begin, step));
}

}  // namespace

LoopBody::LoopBody(const Operand& begin, const Operand& end, const Operand& step, int stages)
    : location_(end.location()) {
  const Builder build("range", location_);
  build.need_integer_scalar("the begin", begin);
  build.need_integer_scalar("the end", end);
  build.need_integer_scalar("the step", step);
  const auto* constant = std::get_if<int64_t>(&step.content());
  if (constant != nullptr && *constant == 0) build.refuse("the step is 0, needs to be positive or negative");
  if (stages < 0 || stages > kMaxStages)
    build.refuse(absl::StrCat("got ", stages, " stages, needs 0 to ", kMaxStages));
  const DType dtype = build.promote({begin, end, step}) == i32 ? i32 : i64;
  const auto open = [&](const Operand& first, const Operand& limit, int64_t stride) {
    ir::Op loop{.kind = OpKind::for_loop,
                .operands = {build.value(first, dtype), build.value(limit, dtype)},
                .attributes = {stride, stages},
                .location = location_};
    return build.tracer().open(std::move(loop), {{dtype}}).front();
  };
  if (constant != nullptr && *constant > 0 && *constant <= kMaxStep) {
    counter_ = open(begin, end, *constant);
  } else {
    const Scalar trip = build.tile(open(0, saturating_cast(trip_count(begin, end, step), dtype), 1));
    counter_ = build.value(begin + trip * step, dtype);
  }
}

LoopBody::LoopBody(const Scalar& count, const Scalar& bound, const Schedule& schedule, Location location)
    : location_(location) {
  const Builder build("grid", location);
  build.need_integer_scalar("the count", count);
  build.need_integer_scalar("the bound", bound);
  if (schedule.warps > kMaxWarps || schedule.warps < 1 ||
      !std::has_single_bit(static_cast<unsigned>(schedule.warps))) {
    build.refuse(absl::StrCat("got ", schedule.warps, " warps, needs a power of two up to ", kMaxWarps));
  }
  ir::Kernel& kernel = build.tracer().kernel();
  kernel.name = function_name(location.function_name());
  kernel.schedule = schedule;
  kernel.schedule.persistent = schedule.persistent || schedule.ping_pong;
  const DType dtype = build.promote({count, bound}) == i32 ? kernel.index_type : i64;
  ir::Op loop{.kind = OpKind::parallel,
              .operands = {build.value(minimum(count, bound), dtype), build.value(bound, dtype)},
              .location = location};
  counter_ = build.tracer().open(std::move(loop), {{dtype}}).front();
}

LoopBody::~LoopBody() {
  if (open_) Tracer::abandon(location_);
}

Scalar LoopBody::operator*() const { return Tracer::current().declare(counter_); }

void LoopBody::operator++() {
  open_ = false;
  Tracer::current().close();
}

Grid<Scalar> grid(const Operand& count) {
  const Scalar total = instances(count);
  return {total, total, [](const Scalar& i) { return i; }, count.location()};
}

Grid<std::array<Scalar, 2>> grid(const Operand& outer, const Operand& inner) {
  const Scalar total = instances(outer) * instances(inner);
  const auto decode = [=](const Scalar& i) { return std::array{i / inner, i % inner}; };
  return {total, total, decode, outer.location()};
}

Grid<std::array<Scalar, 3>> grid(const Operand& outer, const Operand& middle, const Operand& inner) {
  const Scalar total = instances(outer) * instances(middle) * instances(inner);
  const auto decode = [=](const Scalar& i) {
    return std::array{i / inner / middle, i / inner % middle, i % inner};
  };
  return {total, total, decode, outer.location()};
}

Grid<Scalar> tiles(const Operand& size, int64_t extent) {
  const Scalar total = tile_count(size, extent);
  return {total, total, [=](const Scalar& i) { return i * extent; }, size.location()};
}

Grid<std::array<Scalar, 2>> tiles(const Operand& rows, int64_t row_extent, const Operand& columns,
                                  int64_t column_extent) {
  const Scalar across = tile_count(columns, column_extent);
  const Scalar total = tile_count(rows, row_extent) * across;
  const auto decode = [=](const Scalar& i) {
    return std::array{i / across * row_extent, i % across * column_extent};
  };
  return {total, total, decode, rows.location()};
}

std::array<Scalar, 2> banded(const Operand& number, const Scalar& rows, const Scalar& columns, int64_t band) {
  need_positive({"banded", number.location()}, "the band", band);
  const Scalar last = maximum(rows - 1 - band / 4, 0) / band * band;
  const Scalar first = clamp(number / (band * columns) * band, 0, last);
  // The bounds change nothing, but show the compiler that the results are not negative, which TMA needs.
  const Scalar height = maximum(where(first == last, rows - last, band), 1);
  const Scalar within = maximum(number - first * columns, 0);
  return {first + within % height, within / height};
}

void when(const Operand& condition, const std::function<void()>& then,
          const std::function<void()>& otherwise) {
  const Builder build("when", condition.location());
  Tracer& tracer = build.tracer();
  tracer.open(
      {.kind = OpKind::branch, .operands = {build.condition(condition)}, .location = build.location()}, {});
  if (then) then();
  tracer.open_else();
  if (otherwise) otherwise();
  tracer.close();
}

void repeat_while(const std::function<Scalar()>& condition, const std::function<void()>& body,
                  Location location) {
  const Builder build("repeat_while", location);
  build.tracer().open(
      {.kind = OpKind::while_loop, .operands = {build.condition(condition())}, .location = location}, {});
  body();
  build.tracer().close({build.condition(condition())});
  if (waits_for_another_instance(build.tracer().kernel(), build.tracer().ops().back())) {
    build.refuse(
        "the condition reads an InOut view that the loop does not move on, so only another instance could "
        "end the loop, and instances may run one after another in any order; count arrivals with "
        "fetch_add_at and let the last instance do the later work, or do it in a second launch");
  }
}

}  // namespace weft::dsl
