#include "weft/train/cli/arguments.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <memory>

#include "weft/dsl/error.h"
#include "weft/train/cli/flag_kinds.h"

namespace weft::train {
namespace {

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
  add_path(command, "--out", out, "DIR", help)->required();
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

void declare_train(CLI::App& command, TrainArguments& train) {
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
  command.add_flag("--overwrite", train.overwrite, "Replace a run that DIR holds");
  command.add_flag("--resume", train.resume,
                   "Go on from DIR's newest checkpoint, with its flags, if there is one");
  add_number(command, "--save-every", train.save_every, kCount,
             "Steps between checkpoints (every half hour)");
  add_number(command, "--keep", train.keep, kWhole, "The most checkpoints to keep; 0 saves none");
  add_number(command, "--steps", train.steps, kCount, "Updates of the weights");
  add_number(command, "--batch", train.batch, kSize, "Rows in a step (16 for the tiny presets, else 8)");
  add_number(command, "--micro-batch", train.data.micro_batch, kSize,
             "Rows in the model at once (the most that fit)");
  command.add_flag("--recompute", train.trainer.recompute,
                   "Compute each layer again in backward, to save memory");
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
}

void declare_eval(CLI::App& command, EvalArguments& eval) {
  command.footer("Example: weft eval --model runs/book/model --data held-out.txt");
  add_model(command, eval.model, "The most tokens in a row");
  add_data(command, eval.data);
  add_mesh(command, eval.model.mesh);
  add_number(command, "--micro-batch,--batch", eval.data.micro_batch, kSize,
             "Rows in the model at once (about 8192 tokens)");
}

void declare_generate(CLI::App& command, GenerateArguments& generate) {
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
}

void declare_tokenize(CLI::App& command, TokenizeArguments& tokenize) {
  command.footer("Example: weft tokenize --model models/granite --data corpus/ --out corpus.tokens");
  add_data(command, tokenize.data);
  add_path(command, "--out", tokenize.out, "FILE", "The file to write")->required();
  add_word(command, "--model", tokenize.model.name, "MODEL", "Whose tokenizer and end token to use");
  add_tokenizer(command, tokenize.model);
}

void declare_quantize(CLI::App& command, QuantizeArguments& quantize) {
  command.footer("Example: weft quantize --model Qwen3-30B-A3B --experts nf4 --out Qwen3-30B-A3B-nf4");
  add_model(command, quantize.model, "");
  command.remove_option(command.get_option("--seq"));
  command.get_option("--dtype")->description("Of the other weights (the model's)");
  command.get_option("--experts")->required();
  add_out(command, quantize.out, "A new folder");
}

void declare_export(CLI::App& command, ExportArguments& arguments) {
  command.footer("Example: weft export runs/chat --out chat-model");
  add_word(command, "RUN_DIR", arguments.run, "",
           "A run's folder, one of its checkpoints, or a model's folder")
      ->required();
  add_out(command, arguments.out, "A new folder");
  CLI::Option* adapters = command.add_flag("--adapters", arguments.adapters, "Only the adapters, for PEFT");
  add_choice(command, "--dtype", arguments.dtype, "f32|bf16", "Of the merged weights")->excludes(adapters);
  add_number(command, "--shard-size", arguments.shard_gigabytes, kPositive, "The most gigabytes in a file")
      ->excludes(adapters);
  add_word(command, "--device", arguments.device, "DEVICE", "Where to merge: auto, cpu, cuda or cuda:N");
}

void declare_plan(CLI::App& command, PlanArguments& plan) {
  // So the line that trains also plans, though many of its flags change nothing here.
  declare_train(command, plan.train);
  for (const char* flag : {"--data", "--out"}) command.get_option(flag)->required(false);
  command.footer(
      "Example: weft plan --model Qwen3-30B-A3B --device cuda --ranks 16 --ep 8 --batch 64 --seq 4096");
  add_number(command, "--ranks", plan.ranks, kRanks, "As for mpirun -n");
  add_number(command, "--memory", plan.gibibytes, kPositive, "Gibibytes for each rank (the device's)");
  command.add_flag("--json", plan.json, "Print a line of JSON, not a table");
}

void declare_tune(CLI::App& command, TuneArguments& tune) {
  command.footer("Example: weft tune --model moe-1.3b --micro-batch 8");
  add_model(command, tune.model, "Tokens in a row");
  add_lora(command, tune.model.adaptation);
  add_number(command, "--micro-batch,--batch", tune.micro_batch, kSize,
             "Rows in the model at once (as for train)");
  add_number(command, "--budget", tune.budget_seconds, kWeight, "Seconds of timing for each kernel");
  command.add_flag("--json", tune.json, "Print a line of JSON for each kernel, not a table");
}

void declare_cache(CLI::App& command, CacheArguments& cache) {
  command.footer("Example: weft cache export h100.tuning");
  add_choice(command, "action", cache.action, "list|clear|export|import", "What to do");
  add_word(command, "file", cache.file, "FILE", "To export to (else standard output), or to import");
}

void declare_devices(CLI::App& /*command*/, DevicesArguments& /*none*/) {}

struct Command {
  const CLI::App* parser;
  /// What the parser has read.
  std::function<Arguments()> arguments;
};

template <class Values>
Command add_command(CLI::App& app, const char* name, const char* help, void (*declare)(CLI::App&, Values&)) {
  const auto values = std::make_shared<Values>();
  CLI::App* parser = app.add_subcommand(name, help);
  declare(*parser, *values);
  return {parser, [values] { return Arguments(*values); }};
}

std::vector<Command> add_commands(CLI::App& app) {
  return {
      add_command(app, "train", "Train a model, and write DIR/metrics.jsonl and DIR/model", declare_train),
      add_command(app, "eval", "Print a model's loss and perplexity on some data, as JSON", declare_eval),
      add_command(app, "generate", "Print a prompt and the model's continuation of it", declare_generate),
      add_command(app, "tokenize", "Encode data once, as a file that train and eval map", declare_tokenize),
      add_command(app, "quantize", "Store a model with 4-bit experts, and print their error",
                  declare_quantize),
      add_command(app, "export", "Write a run as one model for transformers, or as adapters for PEFT",
                  declare_export),
      add_command(app, "plan", "Print the memory and traffic of a rank in training, without running it",
                  declare_plan),
      add_command(app, "tune", "Find and store the fastest kernels for training a model", declare_tune),
      add_command(app, "cache", "List, clear, export or import tuning results and compiled code",
                  declare_cache),
      add_command(app, "devices", "List the devices and the CUDA libraries that Weft finds",
                  declare_devices)};
}

/// The one that the first word names.
const Command& find_command(const std::vector<Command>& commands, std::span<const std::string> words) {
  std::vector<std::string> names;
  for (const Command& command : commands) {
    names.push_back(command.parser->get_name());
    if (!words.empty() && words.front() == names.back()) return command;
  }
  const bool is_named = !words.empty() && !words.front().starts_with('-');
  throw ValueError(
      absl::StrCat(is_named ? "unknown command '" + words.front() + "'" : "no command comes first",
                   ": use one of ", absl::StrJoin(names, ", "), " (see weft --help)"));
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

/// Throws a ValueError for the parser's complaint, unless a checkpoint may have what is missing.
void refuse_unless_resuming(const Command& command, const CLI::ParseError& error) {
  const auto refuse = [&](const std::string& cause) {
    throw ValueError(absl::StrCat(cause, " (see weft ", command.parser->get_name(), " --help)"));
  };
  // A flag that is misspelled is also missing, and the spelling is what the user needs to hear of.
  if (const std::vector<std::string> extras = command.parser->remaining(); !extras.empty()) {
    refuse(extras.front().starts_with('-') ? "unknown flag " + extras.front()
                                           : "'" + extras.front() + "' is the value of no flag");
  }
  const Arguments arguments = command.arguments();
  const auto* train = std::get_if<TrainArguments>(&arguments);
  const bool lacks_a_flag = error.get_name() == "RequiredError" || error.get_name() == "RequiresError";
  if (!lacks_a_flag || train == nullptr || !train->resume) refuse(error.what());
  if (train->out.empty()) refuse("--resume needs --out, the folder of the run");
}

}  // namespace

Arguments parse_arguments(std::span<const std::string> words) {
  CLI::App app("Weft trains Mixture-of-Experts language models.", "weft");
  app.set_version_flag("--version", std::string("weft " WEFT_VERSION));
  app.get_formatter()->column_width(36);
  app.require_subcommand(0, 1);
  const std::vector<Command> commands = add_commands(app);
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return Help{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Help{absl::StrCat(version.what(), "\n")};
  } catch (const CLI::ParseError& error) {
    refuse_unless_resuming(find_command(commands, words), error);
  }
  const Command& command = find_command(commands, words);
  Arguments arguments = command.arguments();
  if (auto* train = std::get_if<TrainArguments>(&arguments)) train->stated = stated_flags(*command.parser);
  return arguments;
}

}  // namespace weft::train
