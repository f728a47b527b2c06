#include "weft/train/cli/device_choice.h"

#include "weft/dsl/error.h"

namespace weft::train {

DeviceChoice choose_device(const std::string& name, const distributed::Job* job) {
  if (name != "auto" && name != "cuda") return {Device::parse(name)};
  try {
    return {job != nullptr ? job->gpu() : Device::cuda()};
  } catch (const DeviceError& error) {
    if (name == "cuda") throw;
    if (job != nullptr && job->world().size() > 1 && cuda_device_count() > 0)
      throw DeviceError(std::string(error.what()) + "; --device cpu uses no GPU");
    return {Device::cpu(), error.what()};
  }
}

}  // namespace weft::train
