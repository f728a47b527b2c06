// The part of nccl.h that Weft uses, declared here so that the build does not need it.
#pragma once

#include <absl/strings/str_cat.h>

#include <array>
#include <cstddef>

#include "weft/distributed/error.h"
#include "weft/jit/cuda/runtime/driver.h"

namespace weft::distributed {

struct Nccl {
  using Comm = struct CommTag*;
  struct Id {
    std::array<char, 128> bytes;
  };
  static constexpr int kBytes = 1;
  static constexpr int kSum = 0;
  static constexpr int kMaximum = 2;

  template <class Function>
  static Function* find(const char* symbol) {
    return jit::cuda::nccl_library().find<Function>(symbol);
  }
  template <class... Parameters>
  struct Entry {
    Entry(const char* symbol) : call(find<int(Parameters...)>(symbol)) {}  // NOLINT(*-explicit-*)
    void operator()(Parameters... arguments) const { check(call(arguments...)); }
    int (*call)(Parameters...);
  };

  static void check(int result) {
    if (result == 0) return;
    throw CollectiveError(absl::StrCat("NCCL reports ", find<const char*(int)>("ncclGetErrorString")(result),
                                       ": ", find<const char*(Comm)>("ncclGetLastError")(nullptr)));
  }

  Entry<Id*> unique_id = "ncclGetUniqueId";
  Entry<Comm*, int, Id, int> init_rank = "ncclCommInitRank";
  Entry<Comm> destroy = "ncclCommDestroy";
  Entry<Comm, int*> async_error = "ncclCommGetAsyncError";
  Entry<> group_start = "ncclGroupStart";
  Entry<> group_end = "ncclGroupEnd";
  // After the buffers come a count of elements and their type.
  Entry<const void*, void*, size_t, int, int, Comm, jit::cuda::StreamHandle> all_reduce = "ncclAllReduce";
  Entry<const void*, void*, size_t, int, int, Comm, jit::cuda::StreamHandle> reduce_scatter =
      "ncclReduceScatter";
  Entry<const void*, void*, size_t, int, Comm, jit::cuda::StreamHandle> all_gather = "ncclAllGather";
  Entry<const void*, size_t, int, int, Comm, jit::cuda::StreamHandle> send = "ncclSend";
  Entry<void*, size_t, int, int, Comm, jit::cuda::StreamHandle> receive = "ncclRecv";
};

}  // namespace weft::distributed
