// The CUDA code generator's algebra and choices. None of this needs a GPU.
#include <algorithm>
#include <random>

#include "weft/dsl/error.h"
#include "weft/dsl/kernel.h"
#include "weft/dsl/trace.h"
#include "weft/jit/cuda/generate.h"
#include "weft/jit/cuda/layout/shared_tile.h"
#include "weft/tests/jit/cuda/offline_device.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;
using namespace jit::cuda;
using testing::HasSubstr;
using testing::Not;

int64_t element_of(const Layout& layout, int thread, int number) {
  return move_bits(thread, layout.threads) | move_bits(number, layout.registers());
}

/// How often each element is held by a thread that is not a copy.
std::vector<int> holders(const Layout& layout) {
  std::vector<int> counts(size_t{1} << layout.bits);
  for (int thread = 0; thread < 1 << layout.threads.size(); ++thread) {
    if ((thread & layout.copy_mask()) != 0) continue;
    for (int number = 0; number < layout.register_count(); ++number)
      ++counts[element_of(layout, thread, number)];
  }
  return counts;
}

TEST(Layout, HoldsEveryElementOnce) {
  for (const int warps : {1, 2, 4, 8, 16}) {
    for (const int64_t rows : {16, 64, 256}) {
      for (const int64_t columns : {16, 32, 128}) {
        for (const Layout& layout :
             {blocked_layout(rows / 16 * columns / 16, warps, 4), blocked_layout(rows * columns, warps, 8),
              accumulator_layout(rows, columns, warps), left_operand_layout(rows, columns, warps),
              right_operand_layout(rows, 32, columns, warps)}) {
          EXPECT_THAT(holders(layout), testing::Each(1)) << rows << " × " << columns << " on " << warps;
        }
      }
    }
  }
}

TEST(Layout, OfAnAccumulatorIsThePtxManuals) {
  const Layout layout = accumulator_layout(64, 16, 4);
  for (int thread = 0; thread < 128; ++thread) {
    const int row = thread / 32 * 16 + thread % 32 / 4;
    const int column = thread % 4 * 2;
    EXPECT_EQ(element_of(layout, thread, 0), row * 16 + column);
    EXPECT_EQ(element_of(layout, thread, 7), (row + 8) * 16 + column + 9);
  }
}

TEST(Layout, FollowsAnyPermutationOfAxes) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    Shape from(4);
    for (int64_t& extent : from) extent = int64_t{1} << random() % 3;
    Shape axes{0, 1, 2, 3};
    std::ranges::shuffle(axes, random);
    const Shape to{from[axes[0]], from[axes[1]], from[axes[2]], from[axes[3]]};
    const ir::Kernel kernel{.types = {{f32, from}, {f32, to}}};
    const BitMap map = source_bits(
        kernel, {.kind = ir::OpKind::transpose, .operands = {0}, .results = {1}, .attributes = axes});
    for (int64_t index = 0; index < element_count(to); ++index) {
      for (int axis = 0; axis < 4; ++axis) {
        ASSERT_EQ(move_bits(index, axis_bits(to, axis)),
                  move_bits(move_bits(index, map), axis_bits(from, static_cast<int>(axes[axis]))));
      }
    }
  }
}

TEST(SharedTile, KeepsRowsInPanelsOf128Bytes) {
  const SharedTile tile = SharedTile::panels({32, 256}, 2);
  EXPECT_EQ(tile.bytes(), 32 * 256 * 2);
  EXPECT_EQ(tile.swizzle, 128);
  EXPECT_EQ(move_bits(3 * 256 + 70, tile.offsets), 32 * 128 + 3 * 128 + 6 * 2);
  EXPECT_EQ(tile.contiguous_axis({32, 256}), 1);
  EXPECT_EQ(tile.contiguous_axis({64, 128}), std::nullopt);
}

using Kind = ir::Parameter::Kind;

ir::Parameter matrix(Kind kind, DType dtype) { return {kind, dtype, 2, 1, true, true}; }

/// y += a·b, on aligned matrices.
Program gemm_program(int generation, int64_t depth, int stages, bool paired = false) {
  const auto body = [&] {
    const In a(0);
    const In b(1);
    const InOut y(2);
    const Scalar down = ceil_div(y.size(0), 128);
    const Scalar across = ceil_div(y.size(1), 128);
    for (Scalar i : grid(down * across).scheduled({.warps = 8, .persistent = true, .paired = paired})) {
      const auto [row, column] = banded(i, down, across, 8);
      const Scalar m = row * 128;
      const Scalar n = column * 128;
      Tile acc = zeros({128, 128});
      for (Scalar k : range(0, a.size(1), depth).pipelined(stages)) {
        acc = dot(a.load({m, k}, {128, depth}), b.load({k, n}, {depth, 128}), acc);
      }
      y.store({m, n}, y.load({m, n}, {128, 128}) + acc);
    }
  };
  return generate(
      trace({matrix(Kind::in, bf16), matrix(Kind::in, bf16), matrix(Kind::in_out, f32)}, i32, body),
      cuda_target(generation));
}

std::string kernel_text(const Program& program) {
  return program.source.substr(program.source.find("__global__"));
}

TEST(CudaCode, UsesHoppersUnitsOnlyOnHopper) {
  const Program hopper = gemm_program(90, 64, 4);
  EXPECT_EQ(hopper.threads, 3 * 128);
  EXPECT_THAT(kernel_text(hopper),
              testing::AllOf(HasSubstr("tma_load"), HasSubstr("wgmma"), HasSubstr("wgmma_wait<1>"),
                             HasSubstr("tma_add"), HasSubstr("take_registers")));
  const Program ampere = gemm_program(80, 64, 4);
  EXPECT_THAT(kernel_text(ampere),
              testing::AllOf(HasSubstr("copy_async<16>"), HasSubstr("read_matrices"), HasSubstr("mma_bf16"),
                             Not(HasSubstr("wgmma")), Not(HasSubstr("tma_"))));
  EXPECT_THAT(hopper.source, Not(HasSubstr("#include")));
}

TEST(CudaCode, FencesAReleaseOnlyWhereTmaFollowsOrdinaryReads) {
  const auto fences = [](int generation, DType dtype, int64_t rows) {
    const auto body = [&] {
      for (Scalar m : tiles(In(0).size(0), rows)) {
        Tile acc = zeros({rows, 64});
        for (Scalar k : range(0, In(0).size(1), 64).pipelined(3))
          acc = dot(In(0).load({m, k}, {rows, 64}).to(bf16), In(0).load({k, 0}, {64, 64}).to(bf16), acc);
        Out(1).store({m, 0}, acc);
      }
    };
    const ir::Kernel kernel = trace({matrix(Kind::in, dtype), matrix(Kind::out, f32)}, i32, body);
    return kernel_text(generate(kernel, cuda_target(generation)))
               .find("fence_async_proxy(), arrive_as_warp") != std::string::npos;
  };
  EXPECT_TRUE(fences(90, i8, 64)) << "the tiles are converted in registers";
  EXPECT_TRUE(fences(90, bf16, 32)) << "mma.sync takes its operands through ldmatrix";
  EXPECT_FALSE(fences(90, bf16, 64)) << "wgmma reads through the async proxy";
  EXPECT_FALSE(fences(80, i8, 64)) << "cp.async writes through the generic proxy";
}

TEST(CudaCode, PairsBlocksOnlyOnHopperAndWhenAsked) {
  const Program paired = gemm_program(90, 64, 4, true);
  EXPECT_EQ(paired.cluster_blocks, 2);
  EXPECT_THAT(kernel_text(paired), HasSubstr("tma_multicast"));
  EXPECT_EQ(gemm_program(90, 64, 4).cluster_blocks, 1);
  EXPECT_EQ(gemm_program(80, 64, 4, true).cluster_blocks, 1);
}

TEST(CudaCode, OverlapsInstancesOnlyWhereHalfOfTheStoresCanWait) {
  const auto overlaps = [](int generation, const Schedule& schedule, int stores, bool computes_operand) {
    const auto body = [&] {
      for (Scalar m : tiles(In(0).size(0), 128).scheduled(schedule)) {
        Tile acc = zeros({128, 256});
        for (Scalar k : range(0, In(0).size(1), 64).pipelined(4)) {
          const Tile left = In(0).load({m, k}, {128, 64});
          acc = dot(computes_operand ? (2 * left).to(bf16) : left, In(0).load({k, 0}, {64, 256}), acc);
        }
        for (int i = 0; i < stores; ++i) Out(1).store({m, 256 * i}, acc + i);
      }
    };
    const ir::Kernel kernel = trace({matrix(Kind::in, bf16), matrix(Kind::out, bf16)}, i32, body);
    return kernel_text(generate(kernel, cuda_target(generation))).find("switch (task++)") !=
           std::string::npos;
  };
  const Schedule persistent{.warps = 8, .persistent = true};
  EXPECT_TRUE(overlaps(90, persistent, /*stores=*/2, /*computes_operand=*/false));
  EXPECT_FALSE(overlaps(90, persistent, /*stores=*/3, /*computes_operand=*/false));
  EXPECT_FALSE(overlaps(90, persistent, /*stores=*/1, /*computes_operand=*/true));
  EXPECT_FALSE(overlaps(90, {.warps = 8}, /*stores=*/1, /*computes_operand=*/false));
  EXPECT_FALSE(overlaps(80, persistent, /*stores=*/1, /*computes_operand=*/false));
}

TEST(CudaCode, ComputesOnceWhatAnEpiloguesStoresShare) {
  const auto body = [] {
    for (Scalar m : tiles(In(0).size(0), 64).scheduled({.persistent = true})) {
      Tile acc = zeros({64, 64});
      for (Scalar k : range(0, In(0).size(1), 64).pipelined(2))
        acc = dot(In(0).load({m, k}, {64, 64}), In(0).load({k, 0}, {64, 64}), acc);
      // The second store never meets the product.
      const Tile costly = exp2(In(1).load({m, 0}, {64, 64}));
      Out(2).store({m, 0}, acc * costly);
      Out(3).store({m, 0}, costly);
    }
  };
  const ir::Parameter in = matrix(Kind::in, bf16);
  const ir::Parameter out = matrix(Kind::out, bf16);
  const std::string text = kernel_text(generate(trace({in, in, out, out}, i32, body), cuda_target(90)));
  ASSERT_THAT(text, HasSubstr("fast_exp2"));
  EXPECT_EQ(text.find("fast_exp2"), text.rfind("fast_exp2"));
}

TEST(CudaCode, DisguisesOnlyTheOperandsThatALoopMayNotChange) {
  using Choice = Tile (*)(const Tile& steady, const Tile& fresh);
  const auto disguises = [](Choice choose) {
    const auto body = [&] {
      for (Scalar m : tiles(In(0).size(0), 64)) {
        const Tile steady = 2 * In(0).load({m, 0}, {64, 64});
        Tile acc = zeros({64, 64});
        for (Scalar k : range(0, In(0).size(1), 64).pipelined(2)) {
          const Tile tile = In(0).load({k, 0}, {64, 64});
          acc = dot(choose(steady, tile + 1).to(bf16), tile, acc);
        }
        Out(1).store({m, 0}, acc);
      }
    };
    const ir::Kernel kernel = trace({matrix(Kind::in, bf16), matrix(Kind::out, f32)}, i32, body);
    return kernel_text(generate(kernel, cuda_target(90))).find("^ opaque_zero") != std::string::npos;
  };
  EXPECT_TRUE(disguises([](const Tile& steady, const Tile&) { return steady; }));
  EXPECT_TRUE(
      disguises([](const Tile& steady, const Tile& fresh) { return where(iota(64) < 8, steady, fresh); }));
  EXPECT_FALSE(disguises([](const Tile& steady, const Tile& fresh) { return steady * fresh; }));
  EXPECT_FALSE(disguises([](const Tile&, const Tile& fresh) { return where(iota(64) < 8, 0, fresh); }));
}

TEST(CudaCode, StaggersOnlyLoopsThatCannotDeadlock) {
  const auto staggers = [](int generation, int stages, bool exchanges) {
    const auto body = [&] {
      for (Scalar m : tiles(In(0).size(0), 128).scheduled({.warps = 8, .staggered = true})) {
        const Tile queries = In(0).load({m, 0}, {128, 64});
        Tile acc = zeros({128, 64});
        for (Scalar k : range(0, In(0).size(0), 64).pipelined(stages)) {
          const Tile keys = In(0).load({k, 0}, {64, 64});
          const Tile scores = dot(queries, keys);
          acc = dot((scores - max(scores, exchanges ? 0 : 1)).to(bf16), keys, acc);
        }
        Out(1).store({m, 0}, acc);
      }
    };
    const ir::Kernel kernel = trace({matrix(Kind::in, bf16), matrix(Kind::out, f32)}, i32, body);
    return kernel_text(generate(kernel, cuda_target(generation))).find("signal(") != std::string::npos;
  };
  EXPECT_TRUE(staggers(90, /*stages=*/2, /*exchanges=*/false));
  EXPECT_FALSE(staggers(90, /*stages=*/1, /*exchanges=*/false));
  EXPECT_FALSE(staggers(90, /*stages=*/2, /*exchanges=*/true));
  EXPECT_FALSE(staggers(80, /*stages=*/2, /*exchanges=*/false));
}

TEST(CudaCode, DecodesTwoHalvesWithEachInstruction) {
  const auto body = [] {
    for (Scalar i : tiles(In(0).size(0), 512)) {
      const Tile halves = unpack((In(0).load({i}, {512}) & 0x000F000F) | 0x64006400, f16);
      Out(1).store({2 * i}, halves * halves.slice(0, 0, 1));
    }
  };
  const ir::Kernel kernel =
      trace({{Kind::in, i32, 1, 0, true, true}, {Kind::out, f16, 1, 0, true, true}}, i32, body);
  EXPECT_THAT(kernel_text(generate(kernel, cuda_target(80))),
              testing::AllOf(HasSubstr("and_or("), HasSubstr("mul_f16("), Not(HasSubstr("from_f16("))));
}

TEST(CudaCode, GivesTheRoomOfStoreBuffersToALoopThatCannotRunAhead) {
  // 128 KiB stay for the whole loop, and its two loads take 32 KiB a stage each.
  const auto stores_by_tma = [](int stages) {
    const auto body = [&] {
      for (Scalar m : tiles(In(0).size(0), 128).warps(8)) {
        const Tile resident = In(0).load({m, 0}, {128, 512});
        Tile acc = zeros({128, 32});
        for (Scalar n : range(0, In(1).size(0), 64).pipelined(stages)) {
          for (const int half : {0, 32})
            acc = dot(resident, In(1).load({n + half, 0}, {32, 512}).transposed(), acc);
        }
        Out(2).store({m, 0}, acc);
      }
    };
    const ir::Kernel kernel =
        trace({matrix(Kind::in, bf16), matrix(Kind::in, bf16), matrix(Kind::out, bf16)}, i32, body);
    return kernel_text(generate(kernel, cuda_target(90))).find("tma_store") != std::string::npos;
  };
  EXPECT_TRUE(stores_by_tma(1));
  EXPECT_FALSE(stores_by_tma(2));
}

TEST(CudaCode, DropsStagesToFitAndRefusesWhatCannot) {
  const int limit = cuda_target(90).shared_memory;
  EXPECT_THAT(gemm_program(90, 64, 16).shared_bytes,
              testing::AllOf(testing::Le(limit), testing::Gt(limit - 32768)));
  EXPECT_THAT(message_of<ResourceError>([] { gemm_program(90, 512, 2); }),
              HasSubstr("bytes of shared memory, and sm_90a has 232448"));
}

}  // namespace
}  // namespace weft::test
