// Weft declares the parts of CUDA, NCCL and Open MPI that it opens at run time. This compiles only if those
// declarations have the binary interface of the real headers.
#include <cuda.h>
#include <mpi.h>
#include <nccl.h>

#include <cstddef>
#include <type_traits>

#include "weft/distributed/collectives/nccl_api.h"
#include "weft/distributed/launch/mpi_api.h"
#include "weft/dsl/dtype.h"
#include "weft/jit/cuda/runtime/driver.h"

namespace weft::test {
namespace {

using namespace jit::cuda;
using distributed::Mpi;
using distributed::Nccl;

template <class T>
concept Complete = requires { sizeof(T); };

/// Integers, enums and addresses are interchangeable. Where both sides say what they point to, that must
/// agree.
template <class Ours, class Theirs>
constexpr bool has_same_layout() {
  if constexpr (!Complete<Ours> || !Complete<Theirs>) {
    return true;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return has_same_layout<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a device address is a pointer on one side only.
    return sizeof(Ours) == sizeof(Theirs) && std::is_class_v<Ours> == std::is_class_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <class Ours, class Theirs>
constexpr bool kMatches = false;
template <template <class...> class AnyEntry, class... Ours, class Status, class... Theirs>
  requires(sizeof...(Ours) == sizeof...(Theirs))
constexpr bool kMatches<AnyEntry<Ours...>, Status(Theirs...)> =
    has_same_layout<int, Status>() &&
    (has_same_layout<Ours, Theirs>() && ...);  // NOLINT(misc-redundant-expression)

static_assert(!kMatches<Entry<int*, int>, decltype(cuDeviceTotalMem_v2)>);
static_assert(!kMatches<Entry<>, decltype(cuInit)>);

#define MATCHES(member, symbol) static_assert(kMatches<decltype(member), decltype(symbol)>);
#include <Driver.inc>
#include <Mpi.inc>
#include <Nccl.inc>

static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kMultiprocessors == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kMajorVersion == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kMinorVersion == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kSharedMemoryPerBlock == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(kMaxDynamicSharedMemory == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(kProgrammaticStreamSerialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(kMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && kHostMemory == CU_MEMORYTYPE_HOST);
static_assert(kUntimed == CU_EVENT_DISABLE_TIMING && kNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kPromoteTo256Bytes == CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));

static_assert(Nccl::kBytes == ncclUint8 && Nccl::kSum == ncclSum && Nccl::kMaximum == ncclMax);
static_assert(ir::info(f16).nccl == ncclFloat16 && ir::info(bf16).nccl == ncclBfloat16);
static_assert(ir::info(f32).nccl == ncclFloat32 && ir::info(i64).nccl == ncclInt64);
static_assert(ir::info(i32).nccl == ncclInt32 && ir::info(u32).nccl == ncclUint32);
static_assert(ir::info(i8).nccl == ncclInt8 && ir::info(u8).nccl == ncclUint8);
static_assert(ir::info(e4m3).nccl == ncclFloat8e4m3 && ir::info(e5m2).nccl == ncclFloat8e5m2);

// NOLINTBEGIN(misc-redundant-expression)
static_assert(Mpi::kAnyTag == MPI_ANY_TAG);
static_assert(Mpi::kTruncated == MPI_ERR_TRUNCATE);
// NOLINTEND(misc-redundant-expression)
static_assert(Mpi::kThreadsSerialized == MPI_THREAD_SERIALIZED);
static_assert(offsetof(Mpi::Status, tag) == offsetof(MPI_Status, MPI_TAG));

}  // namespace
}  // namespace weft::test
