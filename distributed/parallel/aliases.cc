#include "weft/distributed/parallel/aliases.h"

#include <absl/strings/str_cat.h>

#include <map>
#include <string>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::distributed {

void require_equal_aliases(nn::Module& module) {
  std::map<nn::ParameterId, std::pair<std::string, nn::Parameter>> first_holders;
  module.for_each_parameter([&](const std::string& name, const nn::Parameter& alias) {
    const auto& [first_name, first] = first_holders.try_emplace(alias.id(), name, alias).first->second;
    const auto differ = [&](const std::string& one, const std::string& other) {
      return absl::StrCat(first_name, " and ", name, " share an id, but one is ", one, " and the other ",
                          other);
    };
    const Tensor& a = first.value();
    const Tensor& b = alias.value();
    if (a.shape() != b.shape()) throw ShapeError(differ(to_string(a.shape()), to_string(b.shape())));
    if (a.dtype() != b.dtype()) throw DTypeError(differ(to_string(a.dtype()), to_string(b.dtype())));
    if (a.device() != b.device())
      throw DeviceError(differ("on " + a.device().info().id, "on " + b.device().info().id));
    if (first.trainable() != alias.trainable()) throw ValueError(differ("trainable", "frozen"));
  });
}

}  // namespace weft::distributed
