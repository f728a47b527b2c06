#include "weft/train/carried.h"

#include "weft/nn/adapt/adaptation_json.h"
#include "weft/train/run_notes.h"

namespace weft::train {

nn::CarriedTensors carried_by(const ModelSource& source, std::vector<std::string>& warnings) {
  if (!source.checkpoint)
    return source.folder.empty() ? nn::CarriedTensors() : nn::CarriedTensors(*source.config, source.folder);
  const nn::Path origin = read_note(source.checkpoint->notes(), kCarriedNote);
  if (origin.empty()) return {};
  for (const nn::Path& folder : {origin, (source.checkpoint->path() / "../../model").lexically_normal()}) {
    std::error_code unreadable;
    if (!exists(folder / "config.json", unreadable) ||
        !base_change(nn::as_family(nn::Json::read(folder / "config.json")), source.config->source).empty())
      continue;
    if (nn::CarriedTensors carried(*source.config, folder); !carried.empty()) return carried;
  }
  warnings.push_back(
      "the parts of the model that are not trained, such as a vision tower, are no longer in " +
      origin.string() + ", so they are left out; weft export --base takes them from another folder");
  return {};
}

}  // namespace weft::train
