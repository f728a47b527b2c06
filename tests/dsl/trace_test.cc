// What the tracer and the verifier refuse, and how the IR prints.
#include "weft/dsl/trace.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>
#include <type_traits>

#include "weft/dsl/error.h"
#include "weft/dsl/printer.h"
#include "weft/dsl/verifier.h"
#include "weft/tests/dsl/traced.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;
using testing::AllOf;
using testing::HasSubstr;

static_assert(!std::is_constructible_v<bool, Tile>, "a traced value must not steer C++");

std::string refusal(const std::function<void()>& body) {
  return message_of<TraceError>([&] { trace_instance([&](const Views& /*views*/) { body(); }); });
}

/// The message starts with the caller's file and line.
void expect_refusal(const std::string& cause, const std::function<void()>& body,
                    Location here = Location::current()) {
  EXPECT_THAT(
      refusal(body),
      AllOf(testing::StartsWith(absl::StrCat(here.file_name(), ":", here.line(), ": ")), HasSubstr(cause)));
}

TEST(Tracing, AnErrorGivesTheShapesAndTheAuthorsLine) {
  expect_refusal("[4] and [8] do not broadcast", [] { iota(4) + iota(8); });
  expect_refusal("[3] has an extent that is not a power of two", [] { iota(3); });
  expect_refusal("over 4 axes", [] { zeros({1, 1, 1, 1, 1}); });
  expect_refusal("over 1048576 elements", [] { zeros({2048, 1024}); });
  expect_refusal("[8] cannot become [2, 2]", [] { (void)iota(8).reshape({2, 2}); });
  expect_refusal("[8] does not broadcast to [8, 4]", [] { (void)iota(8).broadcast({8, 4}); });
  expect_refusal("has no axis 1", [] { sum(iota(8), 1); });
  expect_refusal("is no order of the axes", [] { (void)zeros({2, 2}).permuted({0, 0}); });
  expect_refusal("start at a multiple", [] { (void)iota(8).slice(0, 2, 4); });
  expect_refusal("needs one type", [] { concat(iota(2), iota(4), 0); });
  expect_refusal("has no pairs", [] { split(iota(1)); });
  expect_refusal("f32[4, 8] and f32[4, 8]", [] { dot(zeros({4, 8}), zeros({4, 8})); });
  expect_refusal("one float type", [] { dot(zeros({4, 4}), zeros({4, 4}, bf16)); });
  expect_refusal("needs integers", [] { zeros({4}) & 1; });
  expect_refusal("needs to be bool", [] { where(iota(4), 1, 2); });
  expect_refusal("cannot be read as", [] { (void)iota(4).bitcast(bf16); });
  expect_refusal("needs a tile of i32 or u32", [] { unpack(zeros({4}), f16); });
  expect_refusal("an extent is 0", [] { tiles(8, 0); });
  expect_refusal("the band is 0", [] { banded(0, 4, 4, 0); });
  expect_refusal("needs a table of rank 1", [] { lookup(zeros({2, 2}), iota(2)); });
  expect_refusal("needs to be a bool scalar", [] { when(iota(4) > 1, [] {}); });
  expect_refusal("the step is 0", [] { (void)range(0, 4, 0).begin(); });
  expect_refusal("needs to be an integer scalar", [] { (void)range(1.5).begin(); });
  expect_refusal("has rank 2, needs that many indices and got 1", [] { (void)In(0).load({0}, {4}); });
  expect_refusal("needs to be an integer", [] { (void)In(0).at({0.5, 0}); });
  expect_refusal("needs 4 or a scalar", [] { (void)In(0).load({iota(8), 0}, {4, 4}); });
  expect_refusal("has no dimension 2", [] { (void)In(0).size(2); });
  expect_refusal("no such atomic update of f32", [] { InOut(2).fetch_or_at({0, 0}, 1); });
}

TEST(Tracing, AssignmentKeepsAVariablesShape) {
  EXPECT_THAT(refusal([] { zeros({4}) = zeros({4, 4}); }), HasSubstr("[4, 4] does not broadcast to [4]"));
}

TEST(Tracing, AssignmentNeverTruncates) {
  const auto sum_from_integer_zero = [] {
    Scalar total = 0;
    total += In(0).at({0, 0});
  };
  EXPECT_THAT(refusal(sum_from_integer_zero), HasSubstr("got f32 for a variable of i32"));
}

TEST(Tracing, LeavingALoopEarlyIsAnError) {
  const auto with_break = [] {
    for ([[maybe_unused]] Scalar i : range(4)) break;
  };
  const auto with_return = [] {
    for ([[maybe_unused]] Scalar i : range(4)) return;
  };
  EXPECT_THAT(refusal(with_break), HasSubstr("break, return or goto"));
  EXPECT_THAT(refusal(with_return), HasSubstr("break, return or goto"));
}

TEST(Tracing, AValueStaysInsideItsRegionAndItsLaunch) {
  std::optional<Tile> escaped;
  const auto from_loop = [&] {
    for (Scalar i : range(4)) escaped.emplace(i + 1);
    *escaped + 1;
  };
  EXPECT_THAT(refusal(from_loop), HasSubstr("outside the loop or branch that made it"));
  const auto from_other_side = [&] { when(true, [&] { escaped.emplace(iota(2)); }, [&] { *escaped + 1; }); };
  EXPECT_THAT(refusal(from_other_side), HasSubstr("outside the loop or branch that made it"));
  EXPECT_THAT(refusal([&] { *escaped + 1; }), HasSubstr("another launch"));
  EXPECT_THAT(message_of<TraceError>([] { iota(4); }), HasSubstr("only inside a kernel"));

  const auto into_combiner = [] {
    const Scalar outer = 3;
    reduce(iota(4), 0, [&](const Scalar& a, const Scalar& b) { return a + b + outer; });
  };
  EXPECT_THAT(refusal(into_combiner), HasSubstr("a combiner may use only its arguments"));
}

TEST(Tracing, AKernelHasOneParallelLoopThatCarriesNothing) {
  const auto whole = [](const std::function<void()>& body) {
    return message_of<TraceError>([&] { trace(Views::parameters(), i32, body); });
  };
  const auto loop = [](int warps = 4) {
    for (Scalar i : grid(4).warps(warps)) Out(1).store_at({i, 0}, 1);
  };
  EXPECT_THAT(whole([] {}), HasSubstr("needs a parallel loop"));
  EXPECT_THAT(whole([&] { loop(3); }), HasSubstr("got 3 warps"));
  EXPECT_THAT(refusal(loop), HasSubstr("there is only one"));
  EXPECT_THAT(whole([&] { loop(), loop(); }), HasSubstr("the last thing in a kernel"));
  EXPECT_THAT(whole([] { Out(1).store_at({0, 0}, 1); }), HasSubstr("only inside the parallel loop"));
  const auto carrying = [] {
    Scalar total = 0;
    for (Scalar i : grid(4)) total += i;
  };
  EXPECT_THAT(whole(carrying), HasSubstr("its iterations carry nothing"));
}

ir::Kernel doubled(float factor = 2, int64_t extent = 8) {
  return trace_instance([&](const Views& v) {
    Tile total = zeros({4, extent});
    for (Scalar k : range(v.in.size(0))) total += v.in.load({k, 0}, {4, extent}) * factor;
    v.out.store({v.instance, 0}, total);
  });
}

TEST(Printer, ShowsAllThatAffectsTheCode) {
  const std::string text = to_string(doubled());
  EXPECT_THAT(text, AllOf(HasSubstr("p0: in f32 rank=2"), HasSubstr("f32[4, 8] = load p0["),
                          HasSubstr("= for<1, 0>")));
  EXPECT_EQ(text, to_string(doubled()));
  EXPECT_NE(text, to_string(doubled(2.0000002F)));
  EXPECT_NE(text, to_string(doubled(2, 16)));
  ir::Kernel kernel = doubled();
  kernel.schedule.warps = 8;
  EXPECT_NE(text, to_string(kernel));
}

TEST(Verifier, CatchesEachKindOfDamage) {
  using ir::OpKind;
  const auto damaged = [](OpKind kind, const std::function<void(ir::Op&, ir::Kernel&)>& damage) {
    ir::Kernel kernel = doubled();
    ir::Op* last = nullptr;
    ir::walk(kernel.body, [&](ir::Op& op) { last = op.kind == kind ? &op : last; });
    damage(*last, kernel);
    return message_of<InternalError>([&] { ir::verify(kernel); });
  };
  EXPECT_THAT(damaged(OpKind::add, [](auto& op, auto&) { op.operands[0] = op.result(); }),
              HasSubstr("out of scope"));
  EXPECT_THAT(damaged(OpKind::add, [](auto& op, auto&) { op.results[0] = op.operands[0]; }),
              HasSubstr("defined twice"));
  EXPECT_THAT(damaged(OpKind::add, [](auto& op, auto&) { op.operands.pop_back(); }),
              HasSubstr("wrong number"));
  EXPECT_THAT(damaged(OpKind::add, [](auto& op, auto&) { op.kind = OpKind::bit_or; }),
              HasSubstr("needs integers"));
  EXPECT_THAT(damaged(OpKind::add, [](auto& op, auto& k) { k.types[op.result()].shape = {4, 4}; }),
              HasSubstr("shapes differ"));
  EXPECT_THAT(damaged(OpKind::load, [](auto& op, auto& k) { k.types[op.result()].shape = {4, 6}; }),
              HasSubstr("power of two"));
  EXPECT_THAT(damaged(OpKind::store, [](auto& op, auto&) { op.access.parameter = 0; }),
              HasSubstr("does not allow it"));
  EXPECT_THAT(damaged(OpKind::for_loop, [](auto& op, auto&) { op.regions[0].yields.clear(); }),
              HasSubstr("wrong types"));
  EXPECT_THAT(damaged(OpKind::parallel, [](auto&, auto& k) { k.body.ops.pop_back(); }),
              HasSubstr("no parallel loop"));
}

}  // namespace
}  // namespace weft::test
