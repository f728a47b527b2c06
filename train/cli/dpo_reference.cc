#include "weft/train/cli/dpo_reference.h"

#include <array>
#include <filesystem>
#include <set>
#include <utility>

#include "weft/distributed/checkpoint/checksums.h"
#include "weft/distributed/collectives/together.h"
#include "weft/distributed/model_plan.h"

namespace weft::train {

LoadedModel load_reference(const ModelArguments& arguments, const Setup& setup, const LoadedModel& trained) {
  std::unique_ptr<nn::LanguageModel> model = setup.source().config->build(setup.placement());
  const distributed::ShardedBackbone sharded =
      distributed::shard_reference(*model, trained.sharded, setup.source().weights(arguments.seed));
  return {std::move(model), sharded};
}

std::string reference_fingerprint(const ModelArguments& arguments, const Setup& setup) {
  const AdaptationArguments& adaptation = arguments.adaptation;
  const bool gets_adapters = adaptation.lora_rank || !adaptation.adapters.empty();
  const bool trains_base = !gets_adapters || !adaptation.unfreeze.empty() || !adaptation.added_tokens.empty();
  const std::array folders{trains_base ? setup.source().folder : nn::Path(), nn::Path(adaptation.adapters)};
  const distributed::Communicator& world = setup.mesh().world();
  std::string checksums;
  distributed::on_first_rank(world, "the reference's files", [&] {
    std::set<nn::Path> files;
    for (const nn::Path& folder : folders) {
      if (!folder.empty()) files.insert(std::filesystem::directory_iterator(folder), {});
    }
    for (const nn::Path& file : files) {
      if (file.extension() == ".safetensors") checksums += distributed::checksum(file);
    }
  });
  return world.broadcast(checksums, "the reference's checksums");
}

}  // namespace weft::train
