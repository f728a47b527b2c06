#pragma once

namespace weft::distributed {

/// The links between emulated ranks. Bandwidths are a rank's, in GB/s and in one direction.
struct Links {
  double within_host = 350;
  double between_hosts = 50;
  int ranks_per_host = 8;
  double latency_seconds = 10e-6;
  /// Free links take no time, and leave only the writing of a collective's result, by the whole device.
  bool are_free = false;
};

}  // namespace weft::distributed
