#include "weft/nn/functions/lora.h"

#include <algorithm>

namespace weft::nn {

void Loras::add(const ops::Lora& adapter, const Gradient& da, const Gradient& db) {
  values_.push_back(adapter);
  gradients_.insert(gradients_.end(), {da, db});
}

bool Loras::wanted() const { return std::ranges::any_of(gradients_, &Gradient::wanted); }

std::vector<ops::LoraDestinations> Loras::destinations() const {
  std::vector<ops::LoraDestinations> all;
  if (!wanted()) return all;
  for (size_t i = 0; i < gradients_.size(); i += 2)
    all.push_back({gradients_[i].destination(), gradients_[i + 1].destination()});
  return all;
}

}  // namespace weft::nn
