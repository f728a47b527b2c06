// The part of Open MPI's mpi.h that Weft uses, declared here so that the build does not need it.
#pragma once

#include <absl/strings/str_cat.h>

#include <array>
#include <cstddef>
#include <mutex>
#include <string>

#include "weft/distributed/error.h"

namespace weft::distributed {

struct Mpi {
  using Handle = void*;
  struct Status {
    int source;
    int tag;
    int error;
    int cancelled;
    size_t bytes;
  };
  static constexpr int kAnyTag = -1;
  static constexpr int kTruncated = 15;
  static constexpr int kThreadsSerialized = 2;

  /// Open MPI 5's mpirun says where its own library is, and cannot serve the library of version 4.
  static std::string library_file();
  /// Opens the library at the first call. Throws a DeviceError if it or the symbol is missing.
  static void* find(const char* symbol);

  /// MPI is started with MPI_THREAD_SERIALIZED, and NCCL's watchdog aborts from a thread of its own.
  static inline std::recursive_timed_mutex mutex;

  static void check(int result) {
    if (result == 0) return;
    std::array<char, 256> text{};
    int length = 0;
    Entry<int, char*, int*>("MPI_Error_string").unchecked(result, text.data(), &length);
    throw CollectiveError(absl::StrCat("MPI reports ", text.data()));
  }

  template <class... Parameters>
  struct Entry {
    Entry(const char* symbol)  // NOLINT(*-explicit-*)
        : function(reinterpret_cast<int (*)(Parameters...)>(find(symbol))) {}
    void operator()(Parameters... arguments) const { check(unchecked(arguments...)); }
    int unchecked(Parameters... arguments) const {
      const std::scoped_lock lock(mutex);
      return function(arguments...);
    }
    int (*function)(Parameters...);
  };

  Handle world = find("ompi_mpi_comm_world");
  Handle byte = find("ompi_mpi_byte");
  Handle errors_return = find("ompi_mpi_errors_return");

  Entry<int*> initialized = "MPI_Initialized";
  Entry<int*> finalized = "MPI_Finalized";
  Entry<int*, char***, int, int*> init = "MPI_Init_thread";
  Entry<> finalize = "MPI_Finalize";
  Entry<Handle, int> abort = "MPI_Abort";
  Entry<Handle, Handle*> duplicate = "MPI_Comm_dup";
  Entry<Handle, Handle> set_error_handler = "MPI_Comm_set_errhandler";
  Entry<Handle, int*> rank = "MPI_Comm_rank";
  Entry<Handle, int*> size = "MPI_Comm_size";
  // The bytes, their count and type, the peer, the tag, the communicator and the new request.
  Entry<const void*, int, Handle, int, int, Handle, Handle*> send = "MPI_Isend";
  Entry<void*, int, Handle, int, int, Handle, Handle*> receive = "MPI_Irecv";
  Entry<Handle*, int*, Status*> test = "MPI_Test";
  Entry<const Status*, Handle, int*> count = "MPI_Get_count";
};

}  // namespace weft::distributed
