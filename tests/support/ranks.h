#pragma once

#include <functional>

#include "weft/distributed/communicator.h"

namespace weft::test {

/// Runs `work` as each of `count` ranks, which are threads. Their tensors live on the host. If one throws,
/// the others' collectives fail, and the first exception is thrown again here.
void on_ranks(int count, const std::function<void(const distributed::Communicator& world)>& work,
              distributed::Seconds patience = distributed::Seconds(120));

}  // namespace weft::test
