// weft_fuzz FOLDER/TARGET [libFuzzer's flags]: fuzzes the target that the corpus folder is named after.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <random>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/tests/fuzz/damage.h"
#include "weft/tests/fuzz/targets.h"

namespace {

weft::test::FuzzTarget target;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  const auto targets = weft::test::fuzz_targets();
  const weft::nn::Path corpus = *count > 1 ? (*words)[1] : "";
  if (!targets.contains(corpus.filename())) {
    std::cerr << "The first argument is a folder for the corpus, named one of:";
    for (const auto& entry : targets) std::cerr << ' ' << entry.first;
    std::cerr << '\n';
    std::exit(2);
  }
  target = targets.at(corpus.filename());
  weft::nn::create_folder(corpus);
  for (size_t i = 0; i < target.seeds.size(); ++i)
    weft::nn::write_text(corpus / ("seed-" + std::to_string(i)), target.seeds[i]);
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  std::mt19937 random(seed);
  if (size == 0 || random() % 2 == 0) return LLVMFuzzerMutate(data, size, room);
  return weft::test::damaged({data, data + size}, random).copy(reinterpret_cast<char*>(data), room);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    target.read({data, data + size});
  } catch (const weft::UserError&) {
    return 0;
  }
  return 0;
}
