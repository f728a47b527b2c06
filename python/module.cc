// The extension module `weft_torch._native`. It calls host functions on PyTorch's tensors, and leaves
// schemas, autograd and autocast to the Python package.
#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/cuda/runtime/driver.h"
#include "weft/jit/runtime/allocator_scope.h"
#include "weft/jit/runtime/meta_device.h"
#include "weft/jit/tune/tuner.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/python/operators/built_in.h"
#include "weft/python/torch_tensors.h"

namespace weft::python {
namespace {

namespace nb = nanobind;
using detail::Operator;
using detail::Value;

/// The names in a PyTorch schema of the alternatives of `Value`.
constexpr std::array kSchemaTypes{"Tensor", "Tensor?", "Tensor[]", "bool", "bool[]",
                                  "int",    "int[]",   "float",    "str"};
static_assert(kSchemaTypes.size() == std::variant_size_v<Value>);

/// Reads Python's arguments into values of the parameters' types.
class ArgumentReader {
 public:
  explicit ArgumentReader(std::function<Tensor(nb::handle)> convert) : convert_(std::move(convert)) {}

  std::vector<Value> read_all(const Operator& op, const nb::args& arguments) {
    std::vector<Value> values = op.parameters;
    if (arguments.size() != values.size())
      throw DTypeError(
          absl::StrCat(op.name, ": got ", arguments.size(), " arguments, needs ", values.size()));
    for (size_t i = 0; i < values.size(); ++i)
      std::visit([&](auto& value) { read(arguments[i], value); }, values[i]);
    return values;
  }

 private:
  void read(nb::handle from, Tensor& to) {
    if (!from.is_none()) to = convert_(from);
  }
  void read(nb::handle from, std::optional<Tensor>& to) {
    if (!from.is_none()) to = convert_(from);
  }
  void read(nb::handle from, std::vector<Tensor>& to) {
    for (const nb::handle item : from) to.push_back(convert_(item));
  }
  static void read(nb::handle from, Shape& to) { to = integers_of(from); }
  static void read(nb::handle from, int64_t& to) { to = nb::cast<int64_t>(nb::int_(from)); }
  template <class Plain>
  static void read(nb::handle from, Plain& to) {
    to = nb::cast<Plain>(from);
  }

  std::function<Tensor(nb::handle)> convert_;
};

/// The tensor whose device the operator runs on.
nb::object first_tensor(const Operator& op, const nb::args& arguments) {
  for (size_t i = 0; i < std::min(arguments.size(), op.parameters.size()); ++i) {
    const nb::handle argument = arguments[i];
    const Value& type = op.parameters[i];
    if (std::holds_alternative<std::vector<Tensor>>(type) && nb::len(argument) > 0) return argument[0];
    const bool is_tensor =
        std::holds_alternative<Tensor>(type) || std::holds_alternative<std::optional<Tensor>>(type);
    if (is_tensor && !argument.is_none()) return nb::borrow(argument);
  }
  throw ValueError(op.name + ": an operator needs a tensor, which names its device");
}

/// PyTorch takes the thread's CUDA context for its current device, and Weft changes it from its first look at
/// a GPU on.
std::optional<jit::cuda::ContextGuard> guard_context(nb::handle tensor) {
  if (!nb::cast<bool>(tensor.attr("is_cuda"))) return std::nullopt;
  return std::optional<jit::cuda::ContextGuard>(std::in_place);
}

nb::object call(const Operator& op, const nb::args& arguments) {
  const nb::object first = first_tensor(op, arguments);
  const auto context = guard_context(first);
  const std::vector<Value> values = ArgumentReader(view_of).read_all(op, arguments);
  const Stream stream = current_stream(first);
  TorchMemory memory(first);
  std::vector<Tensor> results;
  {
    const nb::gil_scoped_release released;
    const StreamScope on_stream(stream);
    const jit::AllocatorScope from_torch(stream.device(),
                                         [&](size_t bytes) { return memory.allocate(bytes); });
    results = op.run(values);
    for (Tensor& result : results) {
      if (!result.defined() || memory.claim(result)) continue;
      const Tensor shared =
          std::exchange(result, Tensor::empty(result.shape(), result.dtype(), stream.device()));
      ops::copy(shared, result);
      memory.claim(result);
    }
  }
  nb::list converted;
  for (const Tensor& result : results)
    converted.append(result.defined() ? memory.hand_over(result) : nb::none());
  return results.size() == 1 ? nb::object(converted[0]) : nb::tuple(converted);
}

/// Each result's shape and dtype, or None, from a run on a device whose tensors have no elements.
nb::list infer_results(const Operator& op, const nb::args& arguments) {
  const nb::object first = first_tensor(op, arguments);
  const auto context = guard_context(first);
  const Device device = jit::meta_device(device_of(first).info());
  const auto stand_in = [&](nb::handle tensor) {
    return Tensor::empty(integers_of(tensor.attr("shape")), dtype_of(tensor), device);
  };
  const tune::Scope untimed({.mode = tune::Mode::off});
  nb::list described;
  for (const Tensor& result : op.run(ArgumentReader(stand_in).read_all(op, arguments))) {
    described.append(result.defined()
                         ? nb::object(nb::make_tuple(result.shape(), torch_dtype(result.dtype())))
                         : nb::none());
  }
  return described;
}

std::vector<std::string> parameter_types(const Operator& op) {
  std::vector<std::string> types;
  for (const Value& parameter : op.parameters) types.emplace_back(kSchemaTypes[parameter.index()]);
  return types;
}

nb::dict by_name(void (*define)(Operators&)) {
  Operators operators;
  define(operators);
  nb::dict named;
  for (const Operator& op : operators.all()) {
    if (named.contains(op.name)) throw ValueError("two operators are named " + op.name);
    named[op.name.c_str()] = nb::cast(op, nb::rv_policy::copy);
  }
  return named;
}

/// The library stays open, since compiled kernels are known by the addresses of its functions.
nb::dict open_library(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) throw FileError(dlerror());
  void* define = dlsym(library, "weft_define_operators");
  if (define == nullptr)
    throw ValueError("the file needs to define `void weft_define_operators(weft::python::Operators&)`");
  return by_name(reinterpret_cast<void (*)(Operators&)>(define));
}

/// All other errors become RuntimeError, as nanobind has it.
void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ShapeError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const DTypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const FileError& error) {
    PyErr_SetString(PyExc_OSError, error.what());
  } catch (const OutOfMemoryError& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  }
}

}  // namespace

void define_module(nb::module_& module) {
  // PyTorch's dispatcher holds the operators until after the interpreter has ended.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  nb::class_<Operator>(module, "Operator")
      .def("__call__", call)
      .def("infer_results", infer_results)
      .def_prop_ro("parameter_types", parameter_types)
      .def_ro("results", &Operator::results);
  module.def("built_in", [] { return by_name(add_built_in); });
  module.def("open_library", open_library);
  module.def("cache_folder", [] { return jit::cache_folder().string(); });
}

}  // namespace weft::python

NB_MODULE(_native, module) { weft::python::define_module(module); }
