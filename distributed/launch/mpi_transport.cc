#include "weft/distributed/launch/mpi_transport.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "weft/distributed/error.h"
#include "weft/distributed/launch/mpi_api.h"

namespace weft::distributed {
namespace {

const Mpi& mpi() {
  static const Mpi instance;
  return instance;
}

class MpiExchange final : public Transport::Exchange {
 public:
  MpiExchange(Mpi::Handle communicator, std::span<const Transport::Swap> swaps, int tag) : tag_(tag) {
    for (const Transport::Swap& swap : swaps) {
      // Taking any tag turns a peer that is in another collective into an error, not a wait.
      in_messages(swap.received, [&](std::byte* bytes, int count) {
        Request& request = requests_.emplace_back(Request{.peer = swap.peer, .expected_bytes = count});
        mpi().receive(bytes, count, mpi().byte, swap.peer, Mpi::kAnyTag, communicator, &request.handle);
      });
      in_messages(swap.sent, [&](const std::byte* bytes, int count) {
        Request& request = requests_.emplace_back(Request{.peer = swap.peer});
        mpi().send(bytes, count, mpi().byte, swap.peer, tag, communicator, &request.handle);
      });
    }
  }

  std::optional<int> waiting_for() override {
    while (next_ < requests_.size() && is_done(requests_[next_])) ++next_;
    return next_ < requests_.size() ? std::optional(requests_[next_].peer) : std::nullopt;
  }

 private:
  struct Request {
    Mpi::Handle handle = nullptr;
    int peer = 0;
    /// Absent for a send.
    std::optional<int> expected_bytes;
  };

  /// MPI counts in an int. The last message is always a short one, so sizes that differ are noticed.
  template <class Byte, class Post>
  static void in_messages(std::span<Byte> bytes, const Post& post) {
    constexpr size_t kMost = size_t{1} << 30;
    for (size_t at = 0; at <= bytes.size(); at += kMost)
      post(bytes.data() + at, static_cast<int>(std::min(kMost, bytes.size() - at)));
  }

  [[nodiscard]] bool is_done(Request& request) const {
    int done = 0;
    Mpi::Status status{};
    const int result = mpi().test.unchecked(&request.handle, &done, &status);
    if (result != Mpi::kTruncated) {
      Mpi::check(result);
      if (done == 0 || !request.expected_bytes) return done != 0;
      int count = 0;
      mpi().count(&status, mpi().byte, &count);
      if (status.tag == tag_ && count == request.expected_bytes) return true;
    }
    throw ProtocolError(absl::StrCat("rank ", request.peer, " is in another collective, or has other sizes"));
  }

  int tag_;
  std::vector<Request> requests_;
  size_t next_ = 0;
};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(MpiSession session) : session_(std::move(session)) {
    mpi().duplicate(mpi().world, &communicator_);
    mpi().set_error_handler(communicator_, mpi().errors_return);
  }

  [[nodiscard]] int rank() const override { return session_.rank(); }
  [[nodiscard]] int size() const override { return session_.size(); }

  std::unique_ptr<Exchange> start(std::span<const Swap> swaps, int tag) override {
    return std::make_unique<MpiExchange>(communicator_, swaps, tag);
  }

  void abort(const std::string& message) override { session_.abort(message, EXIT_FAILURE); }

 private:
  MpiSession session_;
  Mpi::Handle communicator_ = nullptr;
};

}  // namespace

MpiSession::MpiSession(const Launcher& launcher, std::function<void(const std::string&)> report)
    : report_(std::move(report)) {
  if (!launcher.serves_mpi) throw DeviceError(launcher.cannot_join("it offers them no PMIx"));
  int flag = 0;
  try {
    mpi().initialized(&flag);
  } catch (const DeviceError& error) {
    throw DeviceError(launcher.cannot_join(error.what()));
  }
  if (flag != 0)
    throw ValueError("MPI has been started before: a process makes one Job, and leaves MPI to it");
  mpi().init(nullptr, nullptr, Mpi::kThreadsSerialized, &flag);
  mpi().rank(mpi().world, &rank_);
  mpi().size(mpi().world, &size_);
  if (launcher.ranks && launcher.ranks != size_) {
    throw DeviceError(launcher.cannot_join(
        absl::StrCat(Mpi::library_file(), " sees ", size_,
                     ", so it does not belong to this launcher (WEFT_MPI_LIBRARY can name another file)")));
  }
}

std::shared_ptr<Transport> MpiSession::new_transport() const { return std::make_shared<MpiTransport>(*this); }

void MpiSession::finalize() const { mpi().finalize.unchecked(); }

void MpiSession::abort(const std::string& message, int status) const {
  report_(absl::StrCat("rank ", rank_, ": ", message));
  // Another thread may be waiting inside MPI_Finalize. The launcher then ends the others when this one exits.
  if (Mpi::mutex.try_lock_for(std::chrono::seconds(1))) {
    int is_over = 0;
    mpi().finalized.unchecked(&is_over);
    if (is_over == 0) mpi().abort.unchecked(mpi().world, status);
  }
  std::_Exit(status);
}

}  // namespace weft::distributed
