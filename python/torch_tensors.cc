#include "weft/python/torch_tensors.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::python {
namespace {

namespace nb = nanobind;

constexpr auto kTorchNames = std::to_array<std::pair<DType, const char*>>({{bf16, "bfloat16"},
                                                                           {f32, "float32"},
                                                                           {i64, "int64"},
                                                                           {i32, "int32"},
                                                                           {f16, "float16"},
                                                                           {u8, "uint8"},
                                                                           {i8, "int8"},
                                                                           {u32, "uint32"},
                                                                           {boolean, "bool"},
                                                                           {e4m3, "float8_e4m3fn"},
                                                                           {e5m2, "float8_e5m2"}});

nb::handle torch() {
  // Never released, since static objects are destroyed after the interpreter.
  static const nb::handle module = nb::module_::import_("torch").release();
  return module;
}

/// A reference that may be dropped without the GIL.
std::shared_ptr<PyObject> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* dropped) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(dropped);
          }};
}

void* address_of(nb::handle tensor) {
  return reinterpret_cast<void*>(nb::cast<uintptr_t>(tensor.attr("data_ptr")()));
}

/// -1 on the CPU.
int ordinal_of(nb::handle tensor) { return nb::cast<int>(tensor.attr("get_device")()); }

Tensor wrap_tensor(nb::handle tensor) {
  return Tensor::wrap(address_of(tensor), integers_of(tensor.attr("shape")),
                      integers_of(tensor.attr("stride")()), dtype_of(tensor), device_of(tensor),
                      share(nb::borrow(tensor)));
}

}  // namespace

Device device_of(nb::handle tensor) {
  const int ordinal = ordinal_of(tensor);
  return ordinal < 0 ? Device::cpu() : Device::cuda(ordinal);
}

DType dtype_of(nb::handle tensor) {
  const nb::object dtype = tensor.attr("dtype");
  for (const auto& [own, name] : kTorchNames) {
    if (dtype.is(nb::getattr(torch(), name))) return own;
  }
  throw DTypeError(absl::StrCat("Weft has no ", nb::str(dtype).c_str(),
                                "; its floats are float32, bfloat16, float16 and float8"));
}

nb::object torch_dtype(DType dtype) {
  for (const auto& [own, name] : kTorchNames) {
    if (own == dtype) return torch().attr(name);
  }
  throw DTypeError("PyTorch has no " + to_string(dtype));
}

Shape integers_of(nb::handle sequence) {
  Shape integers;
  for (const nb::handle item : sequence) integers.push_back(nb::cast<int64_t>(nb::int_(item)));
  return integers;
}

Tensor view_of(nb::handle tensor) {
  try {
    return wrap_tensor(tensor);
  } catch (const ShapeError&) {
    // Weft has no view whose dimensions run into each other, as those of `unfold` do.
    return wrap_tensor(tensor.attr("contiguous")());
  }
}

Stream current_stream(nb::handle tensor) {
  const Device device = device_of(tensor);
  if (!device.is_cuda()) return Stream::current(device);
  // Unlike torch.cuda.current_stream, it makes no Stream object. Inductor's generated code calls it too.
  const nb::object handle = torch().attr("_C").attr("_cuda_getCurrentRawStream")(ordinal_of(tensor));
  return Stream::wrap(reinterpret_cast<void*>(nb::cast<uintptr_t>(handle)), device);
}

std::shared_ptr<void> TorchMemory::allocate(size_t bytes) {
  const nb::gil_scoped_acquire gil;
  // An empty block would have no address to be known by.
  const std::shared_ptr<PyObject> block = share(torch().attr("empty")(
      std::max<size_t>(bytes, 1), nb::arg("dtype") = torch_dtype(u8), nb::arg("device") = device_));
  void* address = address_of(block.get());
  blocks_[address] = {.bytes = block, .size = bytes};
  return {block, address};
}

bool TorchMemory::claim(const Tensor& tensor) {
  const auto found = blocks_.find(tensor.data());
  if (found == blocks_.end() || !tensor.is_contiguous()) return false;
  Block& block = found->second;
  return !block.bytes.expired() && block.size == tensor.bytes() && !std::exchange(block.claimed, true);
}

nb::object TorchMemory::hand_over(const Tensor& tensor) const {
  const nb::object storage =
      nb::handle(blocks_.at(tensor.data()).bytes.lock().get()).attr("untyped_storage")();
  nb::list shape;
  for (const int64_t size : tensor.shape()) shape.append(size);
  // A view of the block would not do: autograd forbids changing a custom operator's view in place.
  const nb::object result =
      torch().attr("empty")(0, nb::arg("dtype") = torch_dtype(tensor.dtype()), nb::arg("device") = device_);
  return result.attr("set_")(storage, 0, shape);
}

}  // namespace weft::python
