// An Open MPI that takes each process for the only one, as a real one does under a launcher that it cannot
// talk to. Messages never arrive, and MPI_Abort says whether another thread was inside MPI_Test.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

std::atomic<bool> is_testing = false;

}  // namespace

extern "C" {

int ompi_mpi_comm_world = 0;
int ompi_mpi_byte = 0;
int ompi_mpi_errors_return = 0;

int MPI_Comm_size(void* /*communicator*/, int* size) {
  *size = 1;
  return 0;
}

int MPI_Test() {
  is_testing = true;
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  is_testing = false;
  return 0;
}

int MPI_Abort(void* /*communicator*/, int status) {
  std::fputs(is_testing ? "MPI_Abort beside another call\n" : "MPI_Abort alone\n", stderr);
  std::_Exit(status);
}

// The results stay 0, as the caller has set them.
int MPI_Initialized() { return 0; }
int MPI_Finalized() { return 0; }
int MPI_Init_thread() { return 0; }
int MPI_Finalize() { return 0; }
int MPI_Comm_dup() { return 0; }
int MPI_Comm_set_errhandler() { return 0; }
int MPI_Comm_rank() { return 0; }
int MPI_Isend() { return 0; }
int MPI_Irecv() { return 0; }
int MPI_Get_count() { return 0; }
}
