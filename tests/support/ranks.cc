#include "weft/tests/support/ranks.h"

#include <algorithm>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "weft/distributed/transport.h"

namespace weft::test {
namespace {

using distributed::Transport;

struct Mail {
  struct Letter {
    int tag;
    std::vector<std::byte> bytes;
  };
  /// From one rank to another. Letters are numbered in the order of the swaps.
  struct Route {
    std::map<int64_t, Letter> letters;
    int64_t sent = 0;
  };

  std::mutex mutex;
  std::map<std::pair<int, int>, Route> routes;
  std::exception_ptr failure;
};

class MailExchange final : public Transport::Exchange {
 public:
  MailExchange(Mail& mail, int rank, std::span<const Transport::Swap> swaps, int tag)
      : mail_(&mail), rank_(rank), tag_(tag) {
    const std::scoped_lock lock(mail.mutex);
    for (const Transport::Swap& swap : swaps) {
      Mail::Route& route = mail.routes[{rank, swap.peer}];
      awaited_.emplace_back(swap, route.sent);
      route.letters[route.sent++] = {tag, {swap.sent.begin(), swap.sent.end()}};
    }
  }

  std::optional<int> waiting_for() override {
    const std::scoped_lock lock(mail_->mutex);
    for (; !awaited_.empty(); awaited_.pop_front()) {
      const auto& [swap, number] = awaited_.front();
      const auto letter = mail_->routes[{swap.peer, rank_}].letters.extract(number);
      if (!letter && mail_->failure) throw distributed::CollectiveError("another rank has failed");
      if (!letter) return swap.peer;
      if (letter.mapped().tag != tag_ || letter.mapped().bytes.size() != swap.received.size())
        throw distributed::ProtocolError("rank " + std::to_string(swap.peer) + " is in another collective");
      std::ranges::copy(letter.mapped().bytes, swap.received.begin());
    }
    return std::nullopt;
  }

 private:
  Mail* mail_;
  int rank_;
  int tag_;
  std::deque<std::pair<Transport::Swap, int64_t>> awaited_;
};

class MailTransport final : public Transport {
 public:
  MailTransport(Mail& mail, int rank, int size) : mail_(&mail), rank_(rank), size_(size) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  std::unique_ptr<Exchange> start(std::span<const Swap> swaps, int tag) override {
    return std::make_unique<MailExchange>(*mail_, rank_, swaps, tag);
  }
  void abort(const std::string& message) override { throw distributed::CollectiveError(message); }

 private:
  Mail* mail_;
  int rank_;
  int size_;
};

}  // namespace

void on_ranks(int count, const std::function<void(const distributed::Communicator&)>& work,
              distributed::Seconds patience) {
  Mail mail;
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < count; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        work({std::make_shared<MailTransport>(mail, rank, count), patience});
      } catch (...) {
        const std::scoped_lock lock(mail.mutex);
        if (!mail.failure) mail.failure = std::current_exception();
      }
    });
  }
  threads.clear();
  if (mail.failure) std::rethrow_exception(mail.failure);
}

}  // namespace weft::test
