// An NCCL of the version $MOCK_NCCL_VERSION that moves no data. For each collective it prints the stream, the
// communicator and $NCCL_LAUNCH_ORDER_IMPLICIT.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

int print_call(intptr_t communicator, intptr_t stream) {
  const char* order = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  std::printf("nccl stream=%td communicator=%td implicit=%s\n", stream, communicator,
              order == nullptr ? "" : order);
  return std::fflush(stdout);
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) {
  const char* text = std::getenv("MOCK_NCCL_VERSION");
  *version = text == nullptr ? 22700 : std::atoi(text);
  return 0;
}
int ncclCommInitRank(intptr_t* communicator) {
  static intptr_t count = 0;
  *communicator = ++count;
  return 0;
}

int ncclAllReduce(void*, void*, size_t, int, int, intptr_t communicator, intptr_t stream) {
  return print_call(communicator, stream);
}
int ncclReduceScatter(void*, void*, size_t, int, int, intptr_t communicator, intptr_t stream) {
  return print_call(communicator, stream);
}
int ncclAllGather(void*, void*, size_t, int, intptr_t communicator, intptr_t stream) {
  return print_call(communicator, stream);
}

int ncclGetUniqueId() { return 0; }
int ncclCommDestroy() { return 0; }
int ncclCommGetAsyncError() { return 0; }
int ncclGroupStart() { return 0; }
int ncclGroupEnd() { return 0; }
int ncclSend() { return 0; }
int ncclRecv() { return 0; }
}
