// `weft tokenize`.
#include <absl/strings/str_format.h>

#include <optional>
#include <ostream>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/data_options.h"
#include "weft/train/cli/interrupt_cleanup.h"
#include "weft/train/data/findings.h"
#include "weft/train/data/input_file.h"
#include "weft/train/data/token_file.h"

namespace weft::train {
namespace {

void prepare_output(const nn::Path& out) {
  std::error_code missing;
  if (out.has_parent_path()) nn::create_folder(out.parent_path());
  if (!exists(out, missing)) return;
  if (is_regular_file(out, missing) && (is_empty(out, missing) || TokenFile::starts(InputFile(out).peek())))
    return;
  throw FileError(out.string() +
                  " exists, and `weft tokenize` did not write it: remove it, or give another --out");
}

}  // namespace

void run(const TokenizeArguments& arguments, const Console& console) {
  std::optional<ModelSource> model;
  if (!arguments.model.name.empty()) model = ModelSource::open(arguments.model.name, nn::Purpose::inference);
  const ModelSource* source = model ? &*model : nullptr;
  const Tokenizer tokenizer = open_tokenizer(arguments.model, source);
  CorpusReader::Options options = reader_options(arguments.data, source);
  // A small vocabulary halves the file.
  if (!model && !arguments.model.tokenizer.empty()) options.vocabulary = tokenizer.size();
  prepare_output(arguments.out);
  const InterruptCleanup cleanup;

  CorpusReader reader(tokenizer, options);
  const CorpusReader::Counts counts = reader.write(arguments.data.files, arguments.out);
  console.notes << reader.findings().warnings();
  if (!model && reader.has_read_text() && !tokenizer.end_token())
    console.notes << "warning: no end token follows the texts; --model gives the model's\n";
  console.results << absl::StrFormat(R"({"documents": %d, "tokens": %d})", counts.documents, counts.tokens)
                  << '\n';
}

}  // namespace weft::train
