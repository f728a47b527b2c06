#include <algorithm>
#include <numeric>

#include "weft/dsl/error.h"
#include "weft/jit/audit.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/dsl/traced.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;
using testing::HasSubstr;

/// Row r of `cells` gets update r. The last indices lie outside it.
void every_update(InOut cells, In operands, Out olds) {
  for ([[maybe_unused]] Scalar instance : grid(1)) {
    const Tile i = iota(64);
    const Tile x = operands.load({0}, {64});
    olds[0].store({0}, cells.fetch_add_at({0, i}, x));
    if (is_half(cells.dtype())) continue;
    olds[1].store({0}, cells.fetch_min_at({1, i}, x, std::memory_order_relaxed));
    olds[2].store({0}, cells.fetch_max_at({2, i}, x, std::memory_order_acquire));
    olds[3].store({0}, cells.exchange_at({3, i}, x, std::memory_order_release));
    olds[4].store({0}, cells.compare_exchange_at({4, i}, 2, x));
    if (is_float(cells.dtype())) continue;
    olds[5].store({0}, cells.fetch_and_at({5, i}, x));
    olds[6].store({0}, cells.fetch_or_at({6, i}, x));
    olds[7].store({0}, cells.fetch_xor_at({7, i}, x));
  }
}

TEST_P(EveryBackend, AnAtomicUpdateGivesTheOldElement) {
  for (const auto& [dtype, rows] : {std::pair(i32, 8), {u32, 8}, {i64, 8}, {f32, 5}, {f16, 1}, {bf16, 1}}) {
    // Unsigned values lie on both sides of 2^31.
    const int64_t far = dtype == u32 ? int64_t{1} << 31 : -8;
    const auto spread = [&](double v) { return v < 4 ? v : v + far; };
    const Array before = map(whole_numbers({rows, 60}, 0, 7, 1), spread);
    const Array x = map(whole_numbers({64}, 0, 7, 2), spread);
    const Tensor cells = before.to(device(), dtype);
    const Tensor olds = Tensor::empty({rows, 64}, dtype, device());
    launch(every_update, cells, x.to(device(), dtype), olds);
    EXPECT_THAT(olds, IsExactly(tabulate(olds.shape(),
                                         [&](const Shape& i) { return i[1] < 60 ? at(before, i) : 0; })));
    EXPECT_THAT(cells, IsExactly(tabulate(cells.shape(),
                                          [&, wraps = dtype == u32](const Shape& i) {
                                            const auto a = static_cast<int64_t>(at(before, i));
                                            const auto b = static_cast<int64_t>(x(i[1]));
                                            const int64_t total = wraps ? (a + b) & UINT32_MAX : a + b;
                                            return std::array{total, std::min(a, b), std::max(a, b),
                                                              b,     a == 2 ? b : a, a & b,
                                                              a | b, a ^ b}
                                                .at(i[0]);
                                          })))
        << to_string(dtype);
  }
}

void contend(In x, Out halves, Out lowest, Out highest) {
  for (Scalar i : tiles(x.size(0), 4)) {
    const Tile values = x.load({i}, {4});
    halves.atomic_add({0}, values);
    lowest.atomic_min_at({0}, values * i);
    highest.atomic_max_at({0}, values * i);
  }
}

TEST_P(EveryBackend, InstancesAddToHalvesAndTakeTheExtremesOfFloats) {
  // No partial sum passes 256, so bf16 holds them all.
  const Array x = whole_numbers({1024}, -1, 1, 1);
  Array sums = Array::filled({4});
  std::vector<double> products;
  for (int64_t i = 0; i < 1024; ++i) {
    sums(i % 4) += x(i);
    products.push_back(x(i) * (i - i % 4));
  }
  for (const DType half : {f16, bf16}) {
    const Tensor halves = Tensor::zeros({4}, half, device());
    const Tensor lowest = Tensor::zeros({1}, f32, device());
    const Tensor highest = Tensor::zeros({1}, f32, device());
    launch(contend, x.to(device()), halves, lowest, highest);
    EXPECT_THAT(halves, IsExactly(sums));
    EXPECT_THAT(lowest, IsExactly({{1}, {std::ranges::min(products)}}));
    EXPECT_THAT(highest, IsExactly({{1}, {std::ranges::max(products)}}));
  }
}

/// Instances draw tickets until none is left, and multiply a cell by 3 for each with a compare-and-swap.
void draw_tickets(InOut counter, InOut product, Out drawn) {
  for ([[maybe_unused]] Scalar instance : grid(16)) {
    Scalar ticket = counter.fetch_add_at({0}, 1);
    repeat_while([&] { return ticket < drawn.size(0); },
                 [&] {
                   drawn.atomic_add_at({ticket}, 1);
                   repeat_while(
                       [&] {
                         const Scalar seen = product.fetch_or_at({0}, 0);
                         return product.compare_exchange_at({0}, seen, seen * 3) != seen;
                       },
                       [] {});
                   ticket = counter.fetch_add_at({0}, 1);
                 });
  }
}

TEST_P(EveryBackend, ALoopMayDrawTicketsAndRetryACompareAndSwap) {
  constexpr int64_t kTickets = 5000;
  const Tensor counter = integers({0}, device());
  const Tensor product = Tensor::from_integers({1}, {1}, u32, device());
  const Tensor drawn = Tensor::zeros({kTickets}, i32, device());
  launch(draw_tickets, counter, product, drawn);
  uint32_t power = 1;
  for (int64_t i = 0; i < kTickets; ++i) power *= 3;
  EXPECT_THAT(drawn.to_integers(), testing::Each(1));
  EXPECT_EQ(counter.to_integers().at(0), kTickets + 16);
  EXPECT_EQ(product.to_integers().at(0), power);
}

/// The last instance to arrive adds up the parts of all, and clears them.
void last_one_sums(In x, InOut parts, InOut arrivals, Out total, std::memory_order order) {
  for (Scalar i : grid(x.size(0))) {
    parts[i].store({0}, x[i].load({0}, {256}) * 2);
    when(arrivals.fetch_add_at({0}, 1, order) == x.size(0) - 1, [&] {
      Tile all = zeros({256});
      for (Scalar part : range(x.size(0))) {
        all += parts[part].load({0}, {256});
        parts[part].store({0}, zeros({256}));
      }
      total.store({0}, all);
    });
  }
}

Tensor sum_by_the_last(const Array& x, Device device, std::memory_order order) {
  Tensor total = Tensor::empty({256}, f32, device);
  launch(last_one_sums, x.to(device), Tensor::empty(x.shape, f32, device), integers({0}, device), total,
         order);
  return total;
}

TEST_P(EveryBackend, AnAcquireSeesWhatEarlierInstancesReleased) {
  const Array x = whole_numbers({300, 256}, -9, 9, 1);
  Array expected = Array::filled({256});
  for (size_t i = 0; i < x.values.size(); ++i) expected.values[i % 256] += 2 * x.values[i];
  EXPECT_THAT(sum_by_the_last(x, device(), std::memory_order_acq_rel), IsExactly(expected));
}

TEST(Audit, NeedsBothAReleaseAndAnAcquireBetweenTwoInstancesWrites) {
  for (const auto order : {std::memory_order_relaxed, std::memory_order_acquire, std::memory_order_release}) {
    const Audit audit;
    sum_by_the_last(Array::filled({3, 256}), Device::interpreter(), order);
    ASSERT_EQ(audit.findings().size(), 1);
    EXPECT_THAT(to_string(audit.findings()[0]),
                HasSubstr("512 elements are also written by another instance"));
  }
}

TEST(Atomics, AreRefusedWhereTheyCouldHangOrDoNotExist) {
  const auto refusal = [](const std::function<void(const Views&)>& body) {
    return message_of<TraceError>([&] { trace_instance(body); });
  };
  const auto polling = [&](Scalar (*again)(const Views&)) {
    return refusal([&](const Views& v) { repeat_while([&] { return again(v); }, [] {}); });
  };
  const auto hangs = HasSubstr("only another instance could end the loop");
  EXPECT_THAT(
      polling([](const Views& v) { return v.both.compare_exchange_at({0, 0}, 0, v.instance + 1) != 0; }),
      hangs);
  EXPECT_THAT(polling([](const Views& v) { return v.both.exchange_at({0, 0}, 1) == 1; }), hangs);
  EXPECT_THAT(polling([](const Views& v) { return v.both.fetch_add_at({0, 0}, 0) < 4; }), hangs);
  EXPECT_THAT(refusal([](const Views& v) { v.both.exchange_at({0, 0}, 1, std::memory_order_seq_cst); }),
              HasSubstr("the order needs to be relaxed, acquire, release or acq_rel"));
  EXPECT_THAT(message_of<TraceError>([] {
                const auto cells = [] { return Tensor::zeros({4}, u8, Device::interpreter()); };
                launch(contend, cells(), cells(), cells(), cells());
              }),
              HasSubstr("there is no such atomic update of u8"));
}

/// It writes what it polls, so only a run shows that it waits.
void hidden_wait(InOut flags) {
  for (Scalar i : grid(2)) {
    repeat_while([&] { return flags.at({1 - i}) == 0; }, [&] { flags.store_at({i}, 1); });
  }
}

TEST(Interpreter, StopsALoopThatNoLongerChangesAnything) {
  EXPECT_THAT(message_of<ValueError>([] { launch(hidden_wait, integers({0, 0}, Device::interpreter())); }),
              testing::ContainsRegex("atomic_test.cc:[0-9]+: repeat_while: an iteration changed nothing"));
}

}  // namespace
}  // namespace weft::test
