#include "weft/train/cli/arguments.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <limits>

#include "weft/dsl/error.h"

namespace weft::train {
namespace {

struct Range {
  const char* type;
  const char* words;
  bool (*holds)(double);
};

constexpr double kLargest = std::numeric_limits<float>::max();
constexpr double kLeast = std::numeric_limits<float>::min();

constexpr bool is_whole(double x, double least, double most) {
  return x >= least && x <= most && x == static_cast<double>(static_cast<int64_t>(x));
}

constexpr Range kSize{"N", "a whole number from 1 to 16777216",
                      [](double x) { return is_whole(x, 1, nn::ModelConfig::kMaxSize); }};
constexpr Range kRanks{"N", "a whole number from 1 to 16384", [](double x) { return is_whole(x, 1, 16384); }};
constexpr Range kCount{"N", "a whole number from 1 to 2^53", [](double x) { return is_whole(x, 1, 0x1p53); }};
constexpr Range kWhole{"N", "a whole number from 0 to 2^53", [](double x) { return is_whole(x, 0, 0x1p53); }};
constexpr Range kPositive{"X", "a number above 0", [](double x) { return x >= kLeast && x <= kLargest; }};
constexpr Range kWeight{"X", "a number from 0 up", [](double x) { return x >= 0 && x <= kLargest; }};
constexpr Range kShare{"X", "a number from 0 to 1", [](double x) { return x >= 0 && x <= 1; }};
constexpr Range kMass{"X", "a number above 0 and at most 1", [](double x) { return x > 0 && x <= 1; }};
constexpr Range kRate{"X", "a number from 0 to below 1",
                      [](double x) { return x >= 0 && static_cast<float>(x) < 1; }};
constexpr Range kBeta{"X", "two numbers from 0 to below 1, as in 0.9,0.95",
                      [](double x) { return x >= 0 && x < 1 && static_cast<float>(x) < 1; }};

/// Counts are read as reals too, so that 1e4 and 5.0 are steps, and 010 is ten.
double read_number(const std::string& flag, const std::string& text, const Range& range) {
  double value = 0;
  if (absl::SimpleAtod(text, &value) && range.holds(value)) return value;
  throw ValueError(absl::StrCat(flag, " is '", text, "', needs ", range.words));
}

/// When a flag comes twice the last one wins, so that a script's flags can be overridden.
CLI::Option* add_text(CLI::App& command, const std::string& flag, const std::string& help,
                      const std::function<void(const std::string&)>& store) {
  return command.add_option_function<std::string>(flag, store, help)->take_last();
}

template <class T>
CLI::Option* add_number(CLI::App& command, const std::string& flag, T& value, const Range& range,
                        const std::string& help) {
  const auto store = [flag, &value, &range](const std::string& text) {
    value = read_number(flag, text, range);
  };
  CLI::Option* option = add_text(command, flag, help, store)->type_name(range.type);
  if constexpr (std::is_arithmetic_v<T>) option->default_str(absl::StrCat(value));
  return option;
}

CLI::Option* add_word(CLI::App& command, const std::string& flag, std::string& value, const std::string& type,
                      const std::string& help) {
  return add_text(command, flag, help, [&value](const std::string& text) { value = text; })
      ->type_name(type)
      ->default_str(value);
}

/// `choices` is as in "f32|bf16".
CLI::Option* add_choice(CLI::App& command, const std::string& flag, std::string& value,
                        const std::string& choices, const std::string& help) {
  const auto store = [flag, choices, &value](const std::string& text) {
    const std::vector<std::string> allowed = absl::StrSplit(choices, '|');
    if (std::ranges::count(allowed, text) == 0)
      throw ValueError(absl::StrCat(flag, " is '", text, "', needs one of ", choices));
    value = text;
  };
  return add_text(command, flag, help, store)->type_name(choices)->default_str(value);
}

CLI::Option* add_files(CLI::App& command, const std::string& flag, std::vector<nn::Path>& files,
                       const std::string& help) {
  const auto store = [&files](const CLI::results_t& names) {
    files.assign(names.begin(), names.end());
    return true;
  };
  return command.add_option(flag, store, help)->expected(1, -1)->allow_extra_args()->type_name("FILE");
}

void add_tokenizer(CLI::App& command, ModelArguments& model) {
  add_word(command, "--tokenizer", model.tokenizer, "FILE",
           "A tokenizer.json, or its folder (the model's, else bytes)");
}

void add_model(CLI::App& command, ModelArguments& model, const std::string& seq_help) {
  add_word(command, "--model", model.name, "MODEL",
           "moe-tiny, moe-1.3b, hybrid-tiny, a config.json, or a Hugging Face folder")
      ->required();
  add_tokenizer(command, model);
  add_word(command, "--device", model.device, "DEVICE", "auto, cpu, cuda, cuda:N or interpreter");
  add_choice(command, "--dtype", model.dtype, "f32|bf16",
             "Of weights and activations (bf16 on a GPU, else f32)");
  add_number(command, "--seq", model.seq, kSize, seq_help + " (the model's)");
  add_number(command, "--seed", model.seed, kWhole, "Of all that is drawn at random");
  CLI::Option* experts = add_choice(command, "--experts", model.adaptation.experts, "nf4|awq",
                                    "Quantize the routed experts to 4 bits, and freeze them");
  add_number(command, "--block-size", model.adaptation.block, kSize,
             "Weights that share a scale (64 for nf4, 128 for awq)")
      ->needs(experts);
}

void add_lora(CLI::App& command, AdaptationArguments& lora) {
  CLI::Option* rank = add_number(command, "--lora-rank", lora.lora_rank, kSize,
                                 "Freeze the model, and train adapters of this rank");
  add_number(command, "--lora-alpha", lora.lora_alpha, kPositive,
             "Updates are scaled by this over the rank (the rank)")
      ->needs(rank);
  add_word(command, "--lora-targets", lora.lora_targets, "LIST",
           "attention, experts, mlp, head, or parts such as q,v (attention,experts)")
      ->needs(rank);
  add_number(command, "--lora-dropout", lora.lora_dropout, kRate, "Of the adapters' inputs")->needs(rank);
  command.add_flag("--rslora", lora.rank_stabilized, "Scale by alpha over the square root of the rank")
      ->needs(rank);
}

void add_out(CLI::App& command, nn::Path& out, const std::string& help) {
  const auto store = [&out](const std::string& text) {
    if (text.empty()) throw ValueError("--out is empty, needs a folder's name");
    out = text;
  };
  add_text(command, "--out", help, store)->type_name("DIR")->required();
}

void add_mesh(CLI::App& command, distributed::MeshShape& mesh) {
  add_number(command, "--tp", mesh.tensors, kSize, "Under mpirun: ranks that divide each layer");
  add_number(command, "--ep", mesh.experts, kSize, "Ranks that divide the experts");
  add_number(command, "--replicas", mesh.replicas, kSize,
             "Copies of the model; the ranks left over shard each");
}

void add_data(CLI::App& command, DataArguments& data) {
  add_files(command, "--data", data.files, "Files or folders of text, JSON Lines, or what tokenize wrote")
      ->required();
  add_choice(command, "--token-type", data.token_type, "u16|u32", "Read all data files as raw ids");
}

void add_step(CLI::App& command, TrainArguments& train) {
  add_number(command, "--batch", train.batch, kSize, "Rows in a step (16 for the tiny presets, else 8)");
  add_number(command, "--micro-batch", train.data.micro_batch, kSize,
             "Rows in the model at once (the most that fit)");
  command.add_flag("--recompute", train.trainer.recompute,
                   "Compute each layer again in backward, to save memory");
}

void add_optimizer(CLI::App& command, TrainArguments& train) {
  optim::AdamOptions& rule = train.adam;
  add_choice(command, "--optimizer", train.optimizer, "adamw|adam|muon",
             "muon takes the layers' matrices, and leaves the rest to AdamW");
  add_number(command, "--lr", train.learning_rate, kWeight,
             "The peak rate (3e-4; 3e-3 for the tiny presets; 0.02 for muon)");
  add_choice(command, "--schedule", train.schedule, "constant|cosine|linear",
             "After warm-up; the last two end at a tenth");
  add_number(command, "--warmup", train.warmup, kWhole, "Steps in which the rate rises to its peak");
  const auto store_betas = [&rule](const std::string& text) {
    const std::vector<std::string> parts = absl::StrSplit(text, ',');
    if (parts.size() != 2) throw ValueError(absl::StrCat("--betas is '", text, "', needs ", kBeta.words));
    rule.beta1 = read_number("the first of --betas", parts[0], kBeta);
    rule.beta2 = read_number("the second of --betas", parts[1], kBeta);
  };
  add_text(command, "--betas", "Decay of AdamW's two moments", store_betas)
      ->type_name("X,X")
      ->default_str(absl::StrCat(rule.beta1, ",", rule.beta2));
  add_number(command, "--eps", rule.epsilon, kPositive, "AdamW's epsilon");
  add_number(command, "--weight-decay", rule.weight_decay, kWeight, "On matrices only")
      ->default_str(absl::StrCat(*rule.weight_decay));
  add_number(command, "--clip", train.trainer.clip, kWeight,
             "The largest global norm of the gradients; 0 clips nothing");
}

CLI::App* add_train(CLI::App& app, TrainArguments& train) {
  CLI::App& command =
      *app.add_subcommand("train", "Train a model, and write DIR/metrics.jsonl and DIR/model");
  command.footer(R"(Examples:
  weft train --model moe-tiny --data book.txt --out runs/book
  weft train --model models/olmoe --data chat.jsonl --eval-data held-out.jsonl --lr 2e-5 --out runs/chat
  mpirun -n 8 weft train --model moe-1.3b --data corpus.tokens --ep 4 --save-every 500 --out runs/big
  weft train --resume --out runs/book --steps 600
  tensorboard --logdir runs

Ctrl-C, SIGTERM or SIGUSR1 saves a checkpoint and stops.)");
  add_model(command, train.model, "The most tokens in a row");
  add_data(command, train.data);
  add_mesh(command, train.model.mesh);
  add_out(command, train.out, "The run's folder");
  command.add_flag_callback(
      "--overwrite", [&train] { train.overwrite = true; }, "Replace a run that DIR holds");
  command.add_flag("--resume", train.resume,
                   "Go on from DIR's newest checkpoint, with its flags, if there is one");
  add_number(command, "--save-every", train.save_every, kCount,
             "Steps between checkpoints (every half hour)");
  add_number(command, "--keep", train.keep, kWhole, "The most checkpoints to keep; 0 saves none");
  add_number(command, "--steps", train.steps, kCount, "Updates of the weights");
  add_step(command, train);
  add_optimizer(command, train);
  add_lora(command, train.model.adaptation);
  add_number(command, "--aux-loss", train.trainer.routers.balance_weight, kWeight,
             "Weight of the balance loss (the config's)");
  add_number(command, "--z-loss", train.trainer.routers.z_weight, kWeight, "Weight of the routers' z-loss");
  add_number(command, "--bias-rate", train.trainer.routers.bias_rate, kWeight,
             "How far a selection bias moves in a step");
  add_number(command, "--indexer-loss", train.trainer.indexer.weight, kWeight,
             "Weight of the hybrid model's indexer loss (1)");
  add_number(command, "--indexer-warmup", train.trainer.indexer.warmup_steps, kWhole,
             "Steps in which it attends to all visible entries");
  add_number(command, "--label-smoothing", train.trainer.label_smoothing, kShare, "Of the training loss");
  CLI::Option* held_out =
      add_files(command, "--eval-data", train.held_out_files, "Held-out data, whose loss joins the metrics");
  add_number(command, "--eval-every", train.evaluate_every, kCount,
             "Steps between evaluations (only after the last)")
      ->needs(held_out);
  return &command;
}

Flags stated_flags(const CLI::App& command) {
  Flags flags;
  for (const CLI::Option* option : command.parse_order()) {
    std::vector<std::string>& values = flags[option->get_name()] = option->reduced_results();
    if (!option->get_type_name().starts_with("FILE")) continue;
    for (std::string& value : values) {
      if (!value.empty()) value = std::filesystem::absolute(value);
    }
  }
  return flags;
}

CLI::App* add_eval(CLI::App& app, EvalArguments& eval) {
  CLI::App& command =
      *app.add_subcommand("eval", "Print a model's loss and perplexity on some data, as JSON");
  command.footer("Example: weft eval --model runs/book/model --data held-out.txt");
  add_model(command, eval.model, "The most tokens in a row");
  add_data(command, eval.data);
  add_mesh(command, eval.model.mesh);
  add_number(command, "--micro-batch,--batch", eval.data.micro_batch, kSize,
             "Rows in the model at once (about 8192 tokens)");
  return &command;
}

CLI::App* add_generate(CLI::App& app, GenerateArguments& generate) {
  CLI::App& command = *app.add_subcommand("generate", "Print a prompt and the model's continuation of it");
  command.footer("Example: weft generate --model runs/book/model --prompt 'Once upon a time'");
  add_model(command, generate.model, "The most tokens to look back over");
  add_word(command, "--prompt", generate.prompt, "TEXT", "The text to continue")->required();
  command.add_flag("--chat", generate.chat, "Take the prompt as a user's turn, and print only the answer");
  GenerationOptions& options = generate.generation;
  add_number(command, "--max-tokens", options.max_tokens, kWhole, "Fewer if the model gives an end token");
  add_number(command, "--temperature", options.sampling.temperature, kWeight,
             "0 takes the most probable token");
  add_number(command, "--top-p", options.sampling.top_p, kMass,
             "Draw only from the most probable tokens with this mass");
  return &command;
}

CLI::App* add_tokenize(CLI::App& app, TokenizeArguments& tokenize) {
  CLI::App& command = *app.add_subcommand("tokenize", "Encode data once, as a file that train and eval map");
  command.footer("Example: weft tokenize --model models/granite --data corpus/ --out corpus.tokens");
  add_data(command, tokenize.data);
  add_word(command, "--out", tokenize.out, "FILE", "The file to write")->required();
  add_word(command, "--model", tokenize.model.name, "MODEL", "Whose tokenizer and end token to use");
  add_tokenizer(command, tokenize.model);
  return &command;
}

CLI::App* add_quantize(CLI::App& app, QuantizeArguments& quantize) {
  CLI::App& command =
      *app.add_subcommand("quantize", "Store a model with 4-bit experts, and print their error");
  command.footer("Example: weft quantize --model Qwen3-30B-A3B --experts nf4 --out Qwen3-30B-A3B-nf4");
  add_model(command, quantize.model, "");
  command.remove_option(command.get_option("--seq"));
  command.get_option("--dtype")->description("Of the other weights (the model's)");
  command.get_option("--experts")->required();
  add_out(command, quantize.out, "A new folder");
  return &command;
}

CLI::App* add_export(CLI::App& app, ExportArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("export", "Write a run as one model for transformers, or as adapters for PEFT");
  command.footer("Example: weft export runs/chat --out chat-model");
  add_word(command, "run", arguments.run, "RUN_DIR",
           "A run's folder, one of its checkpoints, or a model's folder")
      ->required();
  add_out(command, arguments.out, "A new folder");
  CLI::Option* adapters = command.add_flag("--adapters", arguments.adapters, "Only the adapters, for PEFT");
  add_choice(command, "--dtype", arguments.dtype, "f32|bf16", "Of the merged weights")->excludes(adapters);
  add_number(command, "--shard-size", arguments.shard_gigabytes, kPositive, "The most gigabytes in a file")
      ->excludes(adapters);
  add_word(command, "--device", arguments.device, "DEVICE", "Where to merge: auto, cpu, cuda or cuda:N");
  return &command;
}

CLI::App* add_plan(CLI::App& app, PlanArguments& plan) {
  CLI::App& command =
      *app.add_subcommand("plan", "Print the memory and traffic of a rank in training, without running it");
  command.footer(
      "Example: weft plan --model Qwen3-30B-A3B --device cuda --ranks 16 --ep 8 --batch 64 --seq 4096");
  add_model(command, plan.train.model, "Tokens in a row");
  add_number(command, "--ranks", plan.ranks, kRanks, "As for mpirun -n");
  add_mesh(command, plan.train.model.mesh);
  add_number(command, "--memory", plan.gibibytes, kPositive, "Gibibytes for each rank (the device's)");
  add_step(command, plan.train);
  add_optimizer(command, plan.train);
  add_lora(command, plan.train.model.adaptation);
  command.add_flag("--json", plan.json, "Print a line of JSON, not a table");
  return &command;
}

CLI::App* add_tune(CLI::App& app, TuneArguments& tune) {
  CLI::App& command = *app.add_subcommand("tune", "Find and store the fastest kernels for training a model");
  command.footer("Example: weft tune --model moe-1.3b --micro-batch 8");
  add_model(command, tune.model, "Tokens in a row");
  add_lora(command, tune.model.adaptation);
  add_number(command, "--micro-batch,--batch", tune.micro_batch, kSize,
             "Rows in the model at once (as for train)");
  add_number(command, "--budget", tune.budget_seconds, kWeight, "Seconds of timing for each kernel");
  command.add_flag("--json", tune.json, "Print a line of JSON for each kernel, not a table");
  return &command;
}

CLI::App* add_cache(CLI::App& app, CacheArguments& cache) {
  CLI::App& command =
      *app.add_subcommand("cache", "List, clear, export or import tuning results and compiled code");
  command.footer("Example: weft cache export h100.tuning");
  add_choice(command, "action", cache.action, "list|clear|export|import", "What to do");
  add_word(command, "file", cache.file, "FILE", "To export to (else standard output), or to import");
  return &command;
}

}  // namespace

Arguments parse_arguments(std::span<const std::string> words) {
  CLI::App app("Weft trains Mixture-of-Experts language models.", "weft");
  app.set_version_flag("--version", std::string("weft " WEFT_VERSION));
  app.get_formatter()->column_width(36);
  app.require_subcommand(0, 1);
  TrainArguments train;
  EvalArguments eval;
  GenerateArguments generate;
  TokenizeArguments tokenize;
  QuantizeArguments quantize;
  ExportArguments exporting;
  PlanArguments plan;
  TuneArguments tune;
  CacheArguments cache;
  const CLI::App* train_command = add_train(app, train);
  const CLI::App* eval_command = add_eval(app, eval);
  const CLI::App* generate_command = add_generate(app, generate);
  const CLI::App* tokenize_command = add_tokenize(app, tokenize);
  const CLI::App* quantize_command = add_quantize(app, quantize);
  const CLI::App* export_command = add_export(app, exporting);
  const CLI::App* plan_command = add_plan(app, plan);
  const CLI::App* tune_command = add_tune(app, tune);
  const CLI::App* cache_command = add_cache(app, cache);
  const CLI::App* devices_command =
      app.add_subcommand("devices", "List the devices and the CUDA libraries that Weft finds");

  const std::string commands =
      "train, eval, generate, tokenize, quantize, export, plan, tune, cache or devices (see weft --help)";
  const auto is_command = [&](const CLI::App* command) { return command->get_name() == words[0]; };
  if (!words.empty() && !words[0].starts_with('-') &&
      std::as_const(app).get_subcommands(is_command).empty()) {
    throw ValueError(absl::StrCat("unknown command '", words[0], "': use ", commands));
  }
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return Help{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Help{absl::StrCat(version.what(), "\n")};
  } catch (const CLI::ParseError& error) {
    // A checkpoint may have what is missing. A word that is no flag at all stays a mistake.
    const bool lacks_a_flag = error.get_name() == "RequiredError" || error.get_name() == "RequiresError";
    if (!lacks_a_flag || !train.resume || train.out.empty())
      throw ValueError(absl::StrCat(error.what(), " (see --help)"));
    if (const std::vector<std::string> extras = app.remaining(/*recurse=*/true); !extras.empty()) {
      throw ValueError(absl::StrCat("unknown argument '", extras.front(), "' (see --help)"));
    }
  }
  train.stated = stated_flags(*train_command);
  if (train_command->parsed()) return train;
  if (eval_command->parsed()) return eval;
  if (generate_command->parsed()) return generate;
  if (tokenize_command->parsed()) return tokenize;
  if (quantize_command->parsed()) return quantize;
  if (export_command->parsed()) return exporting;
  if (plan_command->parsed()) return plan;
  if (tune_command->parsed()) return tune;
  if (cache_command->parsed()) return cache;
  if (devices_command->parsed()) return DevicesArguments{};
  throw ValueError("no command was given: use " + commands);
}

}  // namespace weft::train
