#pragma once

#include <string>

#include "weft/distributed/job.h"
#include "weft/jit/runtime/device.h"

namespace weft::train {

struct DeviceChoice {
  Device device;
  /// If "auto" has fallen back on the CPU.
  std::string why_no_gpu;
};

/// What `--device` names. In a `job`, "cuda" is this rank's own GPU. Several ranks on a host that has a GPU
/// never fall back on the CPU.
DeviceChoice choose_device(const std::string& name, const distributed::Job* job = nullptr);

}  // namespace weft::train
