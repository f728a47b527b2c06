#include "weft/jit/dlpack.h"

#include <absl/strings/str_cat.h>
#include <dlpack/dlpack.h>

#include <memory>
#include <optional>
#include <string>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/runtime.h"

namespace weft {
namespace {

DLDataType to_dlpack_type(DType dtype) {
  return {ir::info(dtype).dlpack, static_cast<uint8_t>(ir::info(dtype).bits), 1};
}

DType from_dlpack_type(DLDataType type) {
  std::string known;
  for (const DType dtype : kDTypes) {
    const DLDataType own = to_dlpack_type(dtype);
    if (type.code == own.code && type.bits == own.bits && type.lanes == own.lanes) return dtype;
    absl::StrAppend(&known, known.empty() ? "" : ", ", to_string(dtype));
  }
  throw DTypeError(absl::StrCat("from_dlpack: the elements have ", type.bits, " bits, type code ", type.code,
                                " and ", type.lanes, " lanes; they need to be one of ", known));
}

DLDevice to_dlpack_device(Device device) {
  if (!device.is_cuda()) return {kDLCPU, 0};
  const std::string& id = device.info().id;
  return {kDLCUDA, std::stoi(id.substr(id.find(':') + 1))};
}

Device from_dlpack_device(DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return Device::cpu();
    case kDLCUDA:
    case kDLCUDAManaged: return Device::cuda(device.device_id);
    default:
      throw DeviceError(absl::StrCat("from_dlpack: the device has type ",
                                     static_cast<int>(device.device_type),
                                     ", needs to be the CPU or a CUDA GPU"));
  }
}

struct Imported {
  DLManagedTensor* managed = nullptr;

  ~Imported() {
    if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
  }
};

struct Exported {
  Tensor tensor;
  Shape shape;
  Shape strides;
  /// Absent if the other library may use any stream.
  std::optional<Stream> consumer;
  DLManagedTensor managed;
};

/// A library calls the deleter as soon as it has queued its last use, and the memory may be reused at once.
void delete_exported(DLManagedTensor* managed) {
  const std::unique_ptr<Exported> exported(static_cast<Exported*>(managed->manager_ctx));
  try {
    if (exported->consumer) return exported->consumer->synchronize();
    exported->tensor.device().runtime().synchronize_all();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // A deleter cannot throw, and a device that has failed or shut down runs nothing more.
  }
}

DLManagedTensor* export_to(const Tensor& tensor, std::optional<Stream> consumer) {
  auto exported = std::make_unique<Exported>(Exported{tensor, tensor.shape(), tensor.strides(), consumer});
  exported->managed = {.dl_tensor = {.data = tensor.data(),
                                     .device = to_dlpack_device(tensor.device()),
                                     .ndim = tensor.rank(),
                                     .dtype = to_dlpack_type(tensor.dtype()),
                                     .shape = exported->shape.data(),
                                     .strides = exported->strides.data()},
                       .manager_ctx = exported.get(),
                       .deleter = delete_exported};
  return &exported.release()->managed;
}

}  // namespace

Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) throw ValueError("from_dlpack: the tensor is null");
  const DLTensor& from = managed->dl_tensor;
  if (from.ndim < 0 || from.ndim > Tensor::kMaxRank) {
    throw ShapeError(absl::StrCat("from_dlpack: the tensor has ", from.ndim, " dimensions, needs 0 to ",
                                  Tensor::kMaxRank));
  }
  if (from.ndim > 0 && from.shape == nullptr) throw ValueError("from_dlpack: the shape is null");

  const auto owner = std::make_shared<Imported>();
  Tensor tensor =
      Tensor::wrap(from.data == nullptr ? nullptr : static_cast<std::byte*>(from.data) + from.byte_offset,
                   Shape(from.shape, from.shape + from.ndim),
                   from.strides == nullptr ? Shape() : Shape(from.strides, from.strides + from.ndim),
                   from_dlpack_type(from.dtype), from_dlpack_device(from.device), owner);
  // Last, so that a refused tensor is not deleted.
  owner->managed = managed;
  return tensor;
}

DLManagedTensor* to_dlpack(const Tensor& tensor) {
  tensor.device().synchronize();
  return export_to(tensor, std::nullopt);
}

DLManagedTensor* to_dlpack(const Tensor& tensor, const Stream& consumer) {
  consumer.wait_for(Stream::current(tensor.device()));
  return export_to(tensor, consumer);
}

}  // namespace weft
