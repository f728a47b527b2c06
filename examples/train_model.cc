// One of Weft's own models, from a text file to a folder that `weft generate` and transformers load.
//
//     example_train_model book.txt book-model
//     weft generate --model book-model --prompt "The "
#include <cstdio>
#include <string>
#include <vector>

#include "common.h"
#include "weft/nn/models/pretrained.h"
#include "weft/train/data/reader.h"
#include "weft/train/generate.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

using namespace weft;

constexpr int kSteps = 20;

/// Gives the last step's loss.
double fit(nn::LanguageModel& model, const train::Corpus& corpus, const train::Recipe& recipe) {
  train::ShuffledBatches batches({corpus, recipe.seq}, recipe.batch, /*seed=*/0);
  train::Trainer trainer(model, {});
  double loss = 0;
  for (int step = 1; step <= kSteps; ++step) {
    loss = trainer.step(batches.next(), recipe.learning_rate).wait().loss;
    if (step % 10 == 0) std::printf("step %d  loss %.4f\n", step, loss);
  }
  return loss;
}

std::string continuation(nn::LanguageModel& model, const train::Tokenizer& tokenizer,
                         const std::string& prompt) {
  train::TextDecoder decoder(tokenizer);
  std::string text;
  train::generate(model, tokenizer.encode(prompt, "the prompt"), {.max_tokens = 40},
                  [&](int32_t id) { text += decoder.push(id); });
  return text + decoder.finish();
}

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s TEXT_FILE MODEL_FOLDER\n", argv[0]);
    return 2;
  }
  const std::vector<nn::Path> files = {argv[1]};
  const nn::Path folder = argv[2];

  // A preset has random weights. A Hugging Face folder in its place would be fine-tuned.
  const train::ModelSource source = train::ModelSource::open("moe-tiny");
  const auto model = source.load({best_device(), f32});
  // Where the folder has no tokenizer.json, as here, each byte is a token.
  const train::Tokenizer tokenizer(source.config->vocabulary, source.folder);
  const train::Corpus corpus = train::CorpusReader(tokenizer).read(files);

  // Guessing a byte gives ln 256 = 5.5.
  if (!(fit(*model, corpus, source.recipe) < 4)) throw MismatchError("the model did not learn");
  std::printf("The %s\n", continuation(*model, tokenizer, "The ").c_str());

  nn::save_pretrained(*model, folder);
  tokenizer.save(folder);
}
