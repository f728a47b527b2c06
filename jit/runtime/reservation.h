#pragma once

#include <atomic>

namespace weft::jit {

/// While one lives, this process's persistent kernels leave some multiprocessors free, as for a collective.
/// Their blocks share the tiles out evenly, so a block that found no room would wait for the others and
/// double the time. Which block takes a tile changes no result.
class Reservation {
 public:
  explicit Reservation(int multiprocessors) {
    size_ = multiprocessors;
    ++alive_;
  }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { --alive_; }

  /// They do not add up: the latest counts, since collectives mostly follow each other.
  static int multiprocessors() { return alive_ > 0 ? size_.load() : 0; }

 private:
  static inline std::atomic<int> alive_ = 0;
  static inline std::atomic<int> size_ = 0;
};

}  // namespace weft::jit
