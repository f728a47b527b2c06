#include "weft/distributed/checkpoint/frozen_link.h"

#include "weft/distributed/checkpoint/checksums.h"
#include "weft/distributed/checkpoint/manifest.h"

namespace weft::distributed {

std::set<std::string> link_frozen_parameters(const nn::Path& checkpoint, const nn::Path& to) {
  if (!is_checkpoint(checkpoint)) return {};
  Manifest manifest = Manifest::parse(nn::Json::read(checkpoint / kManifestFile));
  std::erase_if(manifest.parameters, [](const SavedParameter& saved) { return !saved.frozen; });
  manifest.notes.clear();

  nn::create_folder(to);
  std::map<std::string, std::string> checksums = read_checksums(checkpoint);
  std::string lines;
  for (int rank = 0; rank < manifest.mesh.ranks(); ++rank) {
    const std::string file = tensor_file(/*frozen=*/true, rank);
    std::error_code error;
    std::filesystem::create_hard_link(checkpoint / file, to / file, error);
    if (error) {
      std::filesystem::remove_all(to, error);
      return {};
    }
    lines += checksum_line(checksums[file], file);
  }
  nn::write_text(to / kManifestFile, manifest.text());
  nn::write_text(to / kChecksumsFile, checksum_line(to / kManifestFile) + lines);

  std::set<std::string> names;
  for (const SavedParameter& saved : manifest.parameters) names.insert(saved.name);
  return names;
}

}  // namespace weft::distributed
