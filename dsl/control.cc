#include "weft/dsl/control.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <ranges>
#include <set>
#include <string_view>

#include "weft/dsl/builder.h"
#include "weft/dsl/math.h"

namespace weft::dsl {
namespace {

using ir::OpKind;

constexpr int kMaxWarps = 16;
constexpr int kMaxStages = 16;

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

/// Whether the condition of a while loop polls memory, and depends on nothing that the loop changes.
bool waits_for_another_instance(const ir::Kernel& kernel, const ir::Op& loop) {
  const ir::Region& body = loop.regions[0];
  std::set<ir::Value> needed{body.yields[0]};
  const auto is_needed = [&](ir::Value value) { return needed.contains(value); };
  for (const ir::Op& op : std::views::reverse(body.ops)) {
    if (std::ranges::any_of(op.results, is_needed)) needed.merge(values_read(op));
  }
  std::set<int> polled;
  std::set<int> written;
  ir::walk(body, [&](const ir::Op& op) {
    if (ir::writes_memory(op.kind)) written.insert(op.access.parameter);
    if (op.kind == OpKind::load && is_needed(op.result()) &&
        kernel.parameter(op).kind == ir::Parameter::Kind::in_out)
      polled.insert(op.access.parameter);
  });
  return !polled.empty() && std::ranges::none_of(body.parameters, is_needed) &&
         std::ranges::none_of(polled, [&](int parameter) { return written.contains(parameter); });
}

}  // namespace

LoopBody::LoopBody(const Operand& begin, const Operand& end, int64_t step, int stages)
    : location_(end.location()) {
  const Builder build("range", location_);
  build.need_integer_scalar("the begin", begin);
  build.need_integer_scalar("the end", end);
  if (step < 1 || step > ir::kMaxTileElements * 8)
    build.refuse(absl::StrCat("the step is ", step, ", needs to be from 1 to 2^23"));
  if (stages < 0 || stages > kMaxStages)
    build.refuse(absl::StrCat("got ", stages, " stages, needs 0 to ", kMaxStages));
  const DType dtype = build.promote({begin, end}) == i32 ? i32 : i64;
  ir::Op loop{.kind = OpKind::for_loop,
              .operands = {build.value(begin, dtype), build.value(end, dtype)},
              .attributes = {step, stages},
              .location = location_};
  counter_ = build.tracer().open(std::move(loop), {{dtype}}).front();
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
        "the condition reads an InOut view that the loop never writes, so only another instance could "
        "end the loop, and instances have no order; do the later work in a second launch");
  }
}

}  // namespace weft::dsl
