// What the passes remove and what they must leave. random_programs_test.cc checks that meaning is kept.
#include <gtest/gtest.h>

#include "weft/dsl/verifier.h"
#include "weft/jit/passes/optimize.h"
#include "weft/tests/dsl/traced.h"

namespace weft::test {
namespace {

using namespace dsl;
using ir::OpKind;

ir::Kernel optimized(const std::function<void(const Views&)>& body) {
  ir::Kernel kernel = jit::optimize(trace_instance(body));
  ir::verify(kernel);
  return kernel;
}

/// Of the kernel that stores `function` of a loaded tile.
ir::Kernel optimized(const std::function<Tile(const Tile&)>& function) {
  return optimized([&](const Views& v) { v.out.store({0, 0}, function(v.in.load({0, 0}, {8, 8}))); });
}

int count(const ir::Region& region, OpKind kind) {
  int found = 0;
  ir::walk(region, [&](const ir::Op& op) { found += op.kind == kind ? 1 : 0; });
  return found;
}

int count(const ir::Kernel& kernel, OpKind kind) { return count(kernel.body, kind); }

const ir::Op& find(const ir::Kernel& kernel, OpKind kind) {
  const ir::Op* found = &kernel.parallel_loop();
  ir::walk(kernel.body, [&](const ir::Op& op) { found = op.kind == kind ? &op : found; });
  EXPECT_EQ(found->kind, kind);
  return *found;
}

bool vanishes(const std::function<Tile(const Tile&)>& function) {
  const ir::Kernel kernel = optimized(function);
  return find(kernel, OpKind::store).operands[0] == find(kernel, OpKind::load).result();
}

TEST(Fold, RemovesExactIdentities) {
  EXPECT_TRUE(vanishes([](const Tile& x) { return (1 * x - 0) / (full({8, 8}, 3) - 2); }));
  EXPECT_TRUE(vanishes([](const Tile& x) { return ((((x.bitcast(i32) + 0) << 0) & -1) | 0).bitcast(f32); }));
  EXPECT_TRUE(vanishes([](const Tile& x) { return x.transposed().transposed(); }));
  EXPECT_TRUE(vanishes([](const Tile& x) { return x.reshape({64}).column().reshape({8, 8}); }));
  EXPECT_TRUE(vanishes([](const Tile& x) { return where(zeros({8, 8}).transposed() > 1, -x, x); }));
  EXPECT_TRUE(vanishes([](const Tile& x) { return x.bitcast(i32).to(i64).to(i32).bitcast(f32); }));
}

TEST(Fold, KeepsWhatANanAZerosSignOrRoundingWouldShow) {
  EXPECT_FALSE(vanishes([](const Tile& x) { return x + 0; }));
  EXPECT_FALSE(vanishes([](const Tile& x) { return 0 - x; }));
  EXPECT_FALSE(vanishes([](const Tile& x) { return 1 / x; }));
  EXPECT_FALSE(vanishes([](const Tile& x) { return x.to(bf16).to(f32); }));
  EXPECT_FALSE(vanishes([](const Tile& x) { return x.transposed(); }));
  EXPECT_EQ(count(optimized([](const Tile& x) { return x * 0; }), OpKind::mul), 1);
}

TEST(Fold, ComputesBeforeItBroadcasts) {
  const ir::Kernel kernel = optimized([](const Tile& x) { return sqrt(sum(x, 1).broadcast({8, 8}) * 2); });
  EXPECT_EQ(kernel.type(find(kernel, OpKind::sqrt).result()).shape, (Shape{8, 1}));
}

TEST(Fold, InlinesAConstantBranch) {
  EXPECT_TRUE(vanishes([](const Tile& x) {
    Tile y = -x;
    when(Scalar(2) > 3, [&] { y = y * y; }, [&] { y = x; });
    return y;
  }));
}

TEST(CommonSubexpressions, MergeOnlyLoadsThatNothingCanChange) {
  const ir::Kernel kernel = optimized([](const Views& v) {
    const auto load = [](const auto& view) { return view.load({0, 0}, {8, 8}); };
    Tile total = exp2(load(v.in)) + exp2(load(v.in)) + load(v.both);
    v.both.store({0, 0}, total);
    for ([[maybe_unused]] Scalar k : range(v.instance)) total += load(v.in);
    v.out.store({0, 0}, total + load(v.both));
  });
  EXPECT_EQ(count(kernel, OpKind::exp2), 1);
  EXPECT_EQ(count(kernel, OpKind::load), 4);
  EXPECT_EQ(count(find(kernel, OpKind::for_loop).regions[0], OpKind::load), 1);
}

TEST(Hoisting, MovesInvariantScalarsButNoTileAndNothingOfACombiner) {
  const ir::Kernel kernel = optimized([](const Views& v) {
    const Tile x = v.in.load({0, 0}, {8, 8});
    for (Scalar k : range(v.in.size(1))) {
      const Tile y = reduce(exp2(x), 0, [](const Scalar& a, const Scalar& b) { return minimum(a + b, 5); });
      v.out.store({k * 8, v.instance / 3 + v.in.size(0) % 5}, y * 5);
    }
  });
  const ir::Region& loop = find(kernel, OpKind::for_loop).regions[0];
  const ir::Region& instance = kernel.parallel_loop().regions[0];
  EXPECT_EQ(count(loop, OpKind::exp2), 1);
  EXPECT_EQ(count(loop, OpKind::div), 0);
  EXPECT_EQ(count(instance, OpKind::div), 1);
  EXPECT_EQ(count(instance, OpKind::rem), 0);
  EXPECT_EQ(count(find(kernel, OpKind::reduce).regions[0], OpKind::constant), 1);
}

TEST(DeadCode, DropsCarriedValuesThatNoResultNeeds) {
  const ir::Kernel kernel = optimized([](const Views& v) {
    Tile unused = zeros({8, 8});
    Tile feeder = zeros({8, 8});
    Tile kept = zeros({8, 8});
    for (Scalar k : range(v.instance)) {
      when(k > 2, [&] { unused = exp2(unused + v.in.load({k, 0}, {8, 8})); });
      kept += feeder;
      feeder = sqrt(feeder + 1);
    }
    repeat_while([&] { return sum(unused) > 1; }, [&] { unused /= 2; });
    v.out.store({0, 0}, kept);
  });
  EXPECT_EQ(find(kernel, OpKind::for_loop).results.size(), 2);
  EXPECT_EQ(count(kernel, OpKind::sqrt), 1);
  for (const OpKind gone : {OpKind::exp2, OpKind::load, OpKind::branch, OpKind::while_loop})
    EXPECT_EQ(count(kernel, gone), 0);
}

}  // namespace
}  // namespace weft::test
