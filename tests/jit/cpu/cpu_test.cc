// What only the CPU back end promises.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/cpu/plan.h"
#include "weft/jit/cpu/thread_pool.h"
#include "weft/jit/passes/optimize.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/dsl/traced.h"
#include "weft/tests/jit/environment.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;
using ir::OpKind;
using jit::cpu::Plan;
using jit::cpu::ThreadPool;

class Visits final : public ThreadPool::Task {
 public:
  explicit Visits(int64_t count) : visits_(count) {}

  void run(ThreadPool::Worker& worker) const noexcept override {
    for (int64_t i = 0; (i = ThreadPool::Worker::next(&worker, std::ssize(visits_))) >= 0;) ++visits_[i];
  }
  [[nodiscard]] bool each_once() const {
    return std::ranges::all_of(visits_, [](const std::atomic<int>& count) { return count == 1; });
  }

 private:
  mutable std::vector<std::atomic<int>> visits_;
};

TEST(ThreadPool, RunsEachInstanceOnceForCallersThatCompete) {
  ThreadPool pool(5);
  const auto call = [&] {
    for (int64_t count = 0; count < 500; ++count) {
      const Visits visits(count);
      pool.run(visits, count + 1);
      ASSERT_TRUE(visits.each_once()) << count;
    }
  };
  const std::jthread rival(call);
  call();
}

TEST(ThreadPool, TakesItsSizeFromTheEnvironment) {
  const ScopedVariable three("WEFT_CPU_THREADS", "3");
  EXPECT_EQ(jit::cpu::default_thread_count(), 3);
  for (const char* bad : {"0", "many", "99999"}) {
    const ScopedVariable variable("WEFT_CPU_THREADS", bad);
    EXPECT_THAT(message_of<ValueError>(jit::cpu::default_thread_count),
                testing::HasSubstr("WEFT_CPU_THREADS"));
  }
}

const ir::Op& only(const Plan& plan, OpKind kind) {
  std::vector<const ir::Op*> found;
  ir::walk(plan.kernel().body, [&](const ir::Op& op) {
    if (op.kind == kind) found.push_back(&op);
  });
  EXPECT_EQ(found.size(), 1);
  return *found.at(0);
}

TEST(CpuPlan, FusesChainsButComputesNothingTwice) {
  const Plan plan(jit::optimize(trace_instance([](const Views& v) {
    const Tile e = exp2(-v.in.load({0, 0}, {8, 64}));
    v.out.store({0, 0}, e * rsqrt(sum(e, 1)));
  })));
  EXPECT_TRUE(plan.is_fused(only(plan, OpKind::neg).result()));
  EXPECT_FALSE(plan.is_fused(only(plan, OpKind::exp2).result()));
  EXPECT_FALSE(plan.is_fused(only(plan, OpKind::rsqrt).result()));
  EXPECT_TRUE(plan.is_fused(only(plan, OpKind::mul).result()));
}

TEST(CpuPlan, UpdatesAccumulatorsAndTensorsInPlace) {
  const Plan plan(jit::optimize(trace_instance([](const Views& v) {
    Tile acc = zeros({8, 8});
    for (Scalar k : range(v.instance)) acc = dot(full({8, 8}, k), full({8, 8}, 2), acc * 3);
    v.both.store({0, 0}, v.both.load({0, 0}, {8, 8}) + acc);
  })));
  const ir::Region& body = only(plan, OpKind::for_loop).regions[0];
  EXPECT_TRUE(plan.may_overwrite(body.parameters[1], body.yields[0]));
  EXPECT_TRUE(plan.may_stay_in_place(only(plan, OpKind::load)));
}

TEST(CpuMath, SineAndCosineStayAccurateAtLargeAngles) {
  probe(Device::cpu(), 1, [](Probe& p) {
    const Array angles = whole_numbers({1024}, -(1 << 24), 1 << 24, 1);
    p.expect(sin(p.input(angles)), map(angles, [](double v) { return std::sin(v); }), 0x1p-23);
    p.expect(cos(p.input(angles)), map(angles, [](double v) { return std::cos(v); }), 0x1p-23);
  });
}

}  // namespace
}  // namespace weft::test
