// What the flags and the model mean for reading data. A null `source` is no model.
#pragma once

#include "weft/train/cli/arguments.h"
#include "weft/train/data/reader.h"
#include "weft/train/model_source.h"

namespace weft::train {

Tokenizer open_tokenizer(const ModelArguments& arguments, const ModelSource* source);
CorpusReader::Options reader_options(const DataArguments& data, const ModelSource* source);

}  // namespace weft::train
