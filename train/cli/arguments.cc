#include "weft/train/cli/arguments.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <functional>
#include <map>
#include <memory>

#include "weft/dsl/error.h"
#include "weft/train/cli/config_file.h"
#include "weft/train/cli/finetune_defaults.h"

namespace weft::train {
namespace {

void add_tokenizer(FlagTable& flags, ModelArguments& model) {
  flags.word("--tokenizer", model.tokenizer, "FILE",
             "A tokenizer.json, or its folder (the model's, else bytes)");
}

void add_model(FlagTable& flags, ModelArguments& model, const std::string& seq_help) {
  flags
      .word("--model", model.name, "MODEL",
            "moe-tiny, moe-1.3b, hybrid-tiny, a config.json, a Hugging Face folder, a run or a checkpoint")
      .required();
  add_tokenizer(flags, model);
  flags.word("--device", model.device, "DEVICE", "auto, cpu, cuda, cuda:N or interpreter");
  flags
      .choice("--dtype", model.dtype, "f32|bf16",
              "The dtype of weights and activations (bf16 on a GPU, else f32)")
      .on_resume(OnResume::fixed);
  flags.number("--seq", model.seq, kSize, seq_help + " (the model's)").on_resume(OnResume::fixed);
  flags
      .number("--seed", model.seed, kWhole,
              "The random seed for initialization, shuffling, dropout and sampling")
      .on_resume(OnResume::fixed);
  flags.word("--adapters", model.adaptation.adapters, "DIR", "LoRA adapters that PEFT saved for the model")
      .on_resume(OnResume::adaptation);
  const Flag experts =
      flags
          .choice("--experts", model.adaptation.experts, "nf4|awq|fp8|mxfp4|float",
                  "Quantize and freeze the routed experts, or decode them to train them (as stored)")
          .on_resume(OnResume::adaptation);
  flags
      .number("--block-size", model.adaptation.block, kSize,
              "Weights that share a scale (64 for nf4, 128 for awq, 128 by 128 for fp8)")
      .needs(experts)
      .on_resume(OnResume::adaptation);
}

void add_lora(FlagTable& flags, AdaptationArguments& lora) {
  const Flag rank = flags
                        .number("--lora-rank", lora.lora_rank, kSize,
                                "Freeze the model, and train LoRA adapters of this rank")
                        .on_resume(OnResume::adaptation);
  flags
      .number("--lora-alpha", lora.lora_alpha, kPositive,
              "LoRA's alpha; updates are scaled by alpha / rank (the rank)")
      .needs(rank)
      .on_resume(OnResume::adaptation);
  flags
      .commas(
          "--lora-targets", "LIST", "attention, experts, mlp, head, or parts such as q,v (attention,experts)",
          [&lora](const std::vector<std::string>& parts) { lora.lora_targets = absl::StrJoin(parts, ","); })
      .needs(rank)
      .on_resume(OnResume::adaptation);
  flags.number("--lora-dropout", lora.lora_dropout, kRate, "The dropout rate on the adapters' inputs")
      .needs(rank)
      .on_resume(OnResume::adaptation);
  flags
      .toggle("--rslora", lora.rank_stabilized,
              "Use rank-stabilized LoRA, which scales by alpha / sqrt(rank)")
      .needs(rank)
      .on_resume(OnResume::adaptation);
}

void add_new_tokens(FlagTable& flags, AdaptationArguments& adaptation) {
  flags
      .words("--add-tokens", adaptation.added_tokens, "TOKEN",
             "Add special tokens, whose embeddings are always trained")
      .on_resume(OnResume::fixed);
}

void add_freezing(FlagTable& flags, AdaptationArguments& adaptation) {
  flags
      .words("--freeze", adaptation.freeze, "PATTERN",
             "router, embedding, head, norms, biases, experts, or globs of the weights' names")
      .on_resume(OnResume::fixed);
  flags.words("--unfreeze", adaptation.unfreeze, "PATTERN", "Train these in spite of --freeze or adapters")
      .on_resume(OnResume::fixed);
}

void add_out(FlagTable& flags, nn::Path& out, const std::string& help) {
  flags.path("--out", out, "DIR", help).required().on_resume(OnResume::forgotten);
}

void add_mesh(FlagTable& flags, distributed::MeshShape& mesh) {
  flags.number("--tp", mesh.tensors, kSize, "The tensor-parallel size, under mpirun")
      .on_resume(OnResume::mesh);
  flags.number("--ep", mesh.experts, kSize, "The expert-parallel size").on_resume(OnResume::mesh);
  flags
      .number("--replicas", mesh.replicas, kSize,
              "Data-parallel replicas (HSDP); the ranks left over use FSDP")
      .on_resume(OnResume::mesh);
}

void add_data(FlagTable& flags, DataArguments& data) {
  flags.files("--data", data.files, "Files or folders of text, JSON Lines, or the output of weft tokenize")
      .required();
  flags.choice("--token-type", data.token_type, "u16|u32", "Read all data files as raw token ids");
  flags
      .word("--text-field", data.text_field, "NAME",
            "The field that holds a record's text; none ignores `text`")
      .on_resume(OnResume::fixed);
}

void add_long_rows(FlagTable& flags, DataArguments& data) {
  flags
      .choice("--long-rows", data.long_rows, "split|truncate|drop",
              "What to do with a record that is longer than --seq")
      .on_resume(OnResume::fixed);
}

/// Which records a run trains on, and how often.
void add_data_selection(FlagTable& flags, DataArguments& data) {
  flags
      .choice("--objective", data.objective, "cross-entropy|dpo",
              "The training objective; dpo trains on preference pairs")
      .on_resume(OnResume::fixed);
  add_long_rows(flags, data);
  const auto store_weights = [&data](const std::vector<std::string>& parts) {
    data.weights.clear();
    for (const std::string& part : parts)
      data.weights.push_back(read_number("one of --data-weights", part, kPositive));
  };
  flags
      .commas("--data-weights", "W,...", "The sampling weight of each file or folder of --data",
              store_weights)
      .on_resume(OnResume::fixed);
  flags
      .number("--eval-split", data.held_out_share, kRate,
              "The fraction of the records to hold out for evaluation")
      .on_resume(OnResume::fixed);
}

void add_optimizer(FlagTable& flags, TrainArguments& train) {
  optim::AdamOptions& rule = train.adam;
  flags
      .choice("--optimizer", train.optimizer, "adamw|adam|muon",
              "The optimizer; muon updates the layers' matrices, and AdamW the rest")
      .on_resume(OnResume::fixed);
  flags.number("--lr", train.learning_rate, kWeight,
               "The peak learning rate (3e-4; 3e-3 for the tiny presets; 0.02 for muon)");
  flags.choice("--schedule", train.schedule, "constant|cosine|linear|wsd",
               "The learning-rate schedule after warm-up; wsd is warmup-stable-decay");
  flags.number("--min-lr", train.least_rate, kWeight,
               "The learning rate of the last step (a tenth of the peak)");
  flags.number("--decay-ratio", train.decay_ratio, kMass, "The fraction of the steps in which wsd decays");
  const Flag warmup = flags.number("--warmup", train.warmup, kWhole, "The number of linear warm-up steps");
  flags.number("--warmup-ratio", train.warmup_ratio, kShare, "The warm-up as a fraction of the steps")
      .excludes(warmup);
  const auto store_betas = [&rule](const std::vector<std::string>& parts) {
    if (parts.size() != 2)
      throw ValueError(absl::StrCat("--betas is '", absl::StrJoin(parts, ","), "', needs ", kBeta.words));
    rule.beta1 = read_number("the first of --betas", parts[0], kBeta);
    rule.beta2 = read_number("the second of --betas", parts[1], kBeta);
  };
  flags.commas("--betas", "X,X", "AdamW's beta1 and beta2", store_betas)
      .shows_default(absl::StrCat(rule.beta1, ",", rule.beta2));
  flags.choice("--moments", train.moments, "f32|bf16", "The dtype of AdamW's moments");
  flags.number("--eps", rule.epsilon, kPositive, "AdamW's epsilon");
  flags
      .number("--weight-decay", rule.weight_decay, kWeight,
              "The weight decay, which applies to matrices only")
      .shows_default(absl::StrCat(*rule.weight_decay));
  flags.number("--clip", train.trainer.clip, kWeight,
               "Clip the gradients to this global norm; 0 turns clipping off");
}

void declare_train(FlagTable& flags, TrainArguments& train) {
  flags.footer(R"(Examples:
  weft train --model moe-tiny --data book.txt --out runs/book
  weft train --model models/olmoe --data chat.jsonl --eval-data held-out.jsonl --lr 2e-5 --out runs/chat
  mpirun -n 8 weft train --model moe-1.3b --data corpus.tokens --ep 4 --save-every 500 --out runs/big
  weft train --resume --out runs/book --steps 600
  tensorboard --logdir runs

Ctrl-C, SIGTERM, SIGHUP or SIGUSR1 saves a checkpoint and stops.)");
  flags
      .text("--config", "FILE", "Read flags from a TOML file; the command line overrides it",
            [](const std::string& /*path*/) {})
      .on_resume(OnResume::forgotten);
  add_model(flags, train.model, "The maximum sequence length");
  add_data(flags, train.data);
  add_data_selection(flags, train.data);
  add_mesh(flags, train.model.mesh);
  add_out(flags, train.out, "The run's folder");
  flags.toggle("--overwrite", train.overwrite, "Replace a run that DIR holds").on_resume(OnResume::forgotten);
  flags
      .toggle("--resume", train.resume,
              "Resume from DIR's newest checkpoint, with its flags, if there is one")
      .on_resume(OnResume::forgotten);
  flags.number("--save-every", train.save_every, kCount, "Steps between checkpoints (every half hour)");
  flags.number("--keep", train.keep, kWhole, "The number of checkpoints to keep; 0 saves none");
  flags.toggle("--keep-best", train.keep_best,
               "Also keep the checkpoint with the least held-out loss, and save that model");
  const Flag steps = flags.number("--steps", train.steps, kCount, "The number of optimizer steps");
  flags.number("--epochs", train.epochs, kPositive, "Passes over the data, in place of --steps")
      .excludes(steps);
  flags
      .number("--batch", train.batch, kSize,
              "The global batch size, in sequences (16 for the tiny presets, else 8)")
      .on_resume(OnResume::fixed);
  flags.number("--micro-batch", train.data.micro_batch, kSize,
               "Sequences in a rank's micro-batch, for gradient accumulation (the most that fit)");
  flags.toggle("--recompute", train.trainer.recompute,
               "Use activation checkpointing: compute each layer again in backward");
  flags.toggle("--reshard", train.reshard,
               "Under FSDP, reshard after each layer even if the gathered weights fit");
  flags.number(
      "--ep-capacity", train.trainer.expert_capacity, kWeight,
      "The initial capacity factor under --ep, which grows so that no token is dropped; 0 uses all-to-all");
  flags.choice("--graph", train.graph, "auto|on|off",
               "Replay a step's passes as a CUDA graph; auto does so for small steps");
  flags.toggle("--fp8", train.trainer.fp8, "Run the GEMMs of experts and projections in block-scaled FP8");
  flags.number("--peak-tflops", train.peak_teraflops, kPositive,
               "A device's peak, for MFU (known for the A100, H100 and H200)");
  add_optimizer(flags, train);
  add_lora(flags, train.model.adaptation);
  add_freezing(flags, train.model.adaptation);
  add_new_tokens(flags, train.model.adaptation);
  flags.number("--aux-loss", train.trainer.routers.balance_weight, kWeight,
               "The weight of the load-balancing loss (the config's)");
  flags.number("--z-loss", train.trainer.routers.z_weight, kWeight, "The weight of the router z-loss");
  flags.number("--bias-rate", train.trainer.routers.bias_rate, kWeight,
               "The update rate of the routers' biases, for auxiliary-loss-free load balancing");
  flags.number("--indexer-loss", train.trainer.indexer.weight, kWeight,
               "The weight of the hybrid model's indexer loss (1)");
  flags.number("--indexer-warmup", train.trainer.indexer.warmup_steps, kWhole,
               "The steps in which the hybrid model attends densely, to warm its indexer up");
  flags.number("--dpo-beta", train.dpo_beta, kPositive, "DPO's beta, which holds the model to its reference");
  flags.number("--label-smoothing", train.trainer.label_smoothing, kShare,
               "The label smoothing of the training loss");
  flags.files("--eval-data", train.held_out_files, "Held-out data, whose loss is logged as eval_loss")
      .excludes(flags["--eval-split"]);
  flags.number("--eval-every", train.evaluate_every, kCount,
               "Steps between evaluations (only after the last)");
}

void declare_finetune(FlagTable& flags, TrainArguments& train) {
  declare_train(flags, train);
  train.is_finetune = true;
  flags.footer(R"(Examples:
  weft finetune --model models/granite --data chats.jsonl --out runs/chat
  weft finetune --model models/qwen --experts nf4 --lora-rank 16 --data chats.jsonl --epochs 2 --out runs/lora
  weft finetune --config runs/chat/config.toml --lr 1e-5 --out runs/slower)");
  for (const auto& [name, values] : finetune_defaults()) {
    for (const std::string& other : flags.rules().at(name).excludes) flags[other].shows_default("");
    flags[name].shows_default(values.front());
  }
  flags["--lr"].describe("The peak learning rate (2e-5; 2e-4 with adapters; 1e-6 for DPO without them)");
}

void declare_eval(FlagTable& flags, EvalArguments& eval) {
  flags.footer("Example: weft eval --model runs/book/model --data held-out.txt");
  add_model(flags, eval.model, "The maximum sequence length");
  add_data(flags, eval.data);
  add_long_rows(flags, eval.data);
  add_mesh(flags, eval.model.mesh);
  flags.toggle("--per-document", eval.data.per_record, "Print a line for each record, in their order");
  flags.number("--micro-batch,--batch", eval.data.micro_batch, kSize,
               "Sequences in each forward pass (about 8192 tokens)");
}

void declare_generate(FlagTable& flags, GenerateArguments& generate) {
  flags.footer("Example: weft generate --model runs/book/model --prompt 'Once upon a time'");
  add_model(flags, generate.model, "The context length");
  const Flag prompt = flags.word("--prompt", generate.prompt, "TEXT", "The text to continue");
  flags.path("--prompts", generate.prompts, "FILE", "Many prompts as JSON Lines; prints a JSON line for each")
      .excludes(prompt);
  flags.toggle("--chat", generate.chat, "Take the prompt as a user's turn, and print only the answer");
  flags.word("--system", generate.system, "TEXT", "A system message; implies --chat");
  GenerationOptions& options = generate.generation;
  flags.number("--batch", options.batch, kSize, "The batch size for --prompts");
  flags.number("--max-tokens", options.max_tokens, kWhole, "The maximum number of new tokens");
  flags.number("--temperature", options.sampling.temperature, kWeight,
               "The sampling temperature; 0 is greedy decoding");
  flags.number("--top-p", options.sampling.top_p, kMass, "The probability mass for nucleus sampling");
}

void declare_tokenize(FlagTable& flags, TokenizeArguments& tokenize) {
  flags.footer("Example: weft tokenize --model models/granite --data corpus/ --out corpus.tokens");
  add_data(flags, tokenize.data);
  flags.path("--out", tokenize.out, "FILE", "The file to write").required();
  flags.word("--model", tokenize.model.name, "MODEL", "The model whose tokenizer and end token to use");
  add_tokenizer(flags, tokenize.model);
}

void declare_inspect(FlagTable& flags, InspectArguments& inspect) {
  flags.footer("Example: weft inspect --model models/granite --data chat.jsonl --rows 5");
  add_model(flags, inspect.model, "The maximum sequence length");
  for (const char* unused : {"--block-size", "--experts", "--adapters", "--dtype", "--device"})
    flags.remove(unused);
  add_data(flags, inspect.data);
  add_data_selection(flags, inspect.data);
  add_new_tokens(flags, inspect.model.adaptation);
  flags.number("--batch", inspect.batch, kSize, "The global batch size, in sequences (as for train)");
  flags.number("--rows", inspect.records, kWhole, "Records to print, with their trained tokens marked");
  flags.toggle("--json", inspect.json, "Print a line of JSON, not text");
}

void declare_quantize(FlagTable& flags, QuantizeArguments& quantize) {
  flags.footer("Example: weft quantize --model Qwen3-30B-A3B --experts nf4 --out Qwen3-30B-A3B-nf4");
  add_model(flags, quantize.model, "");
  flags.remove("--seq");
  flags.remove("--adapters");
  flags["--dtype"].describe("The dtype of the other weights (the model's)");
  flags["--experts"].describe("How to quantize the routed experts").required();
  add_out(flags, quantize.out, "A new folder");
}

void declare_export(FlagTable& flags, ExportArguments& arguments) {
  flags.footer("Example: weft export runs/chat --out chat-model");
  flags.word("RUN_DIR", arguments.run, "", "A run's folder, one of its checkpoints, or a model's folder")
      .required();
  add_out(flags, arguments.out, "A new folder");
  const Flag adapters = flags.toggle("--adapters", arguments.adapters, "Export only the adapters, for PEFT");
  flags.choice("--dtype", arguments.dtype, "f32|bf16", "The dtype of the merged weights").excludes(adapters);
  flags.word("--base", arguments.base, "MODEL", "Merge into these original weights, not the decoded experts")
      .excludes(adapters);
  flags
      .number("--shard-size", arguments.shard_gigabytes, kPositive,
              "The maximum size of a file, in gigabytes")
      .excludes(adapters);
  flags.word("--device", arguments.device, "DEVICE", "Where to merge: auto, cpu, cuda or cuda:N");
}

void declare_plan(FlagTable& flags, PlanArguments& plan) {
  // So the line that trains also plans, though many of its flags change nothing here.
  declare_train(flags, plan.train);
  for (const char* flag : {"--data", "--out"}) flags[flag].required(false);
  flags.footer(
      "Example: weft plan --model Qwen3-30B-A3B --device cuda --ranks 16 --ep 8 --batch 64 --seq 4096");
  flags.number("--ranks", plan.ranks, kRanks, "The world size, as for mpirun -n");
  flags.number("--memory", plan.gibibytes, kPositive, "Gibibytes for each rank (the device's)");
  const Flag measure =
      flags.toggle("--measure", plan.measures,
                   "Time a step on this machine's device, as one of the ranks, with emulated links");
  flags
      .number("--link-bandwidth", plan.links.within_host, kPositive, "GB/s that a rank sends within its host")
      .needs(measure);
  flags
      .number("--network-bandwidth", plan.links.between_hosts, kPositive,
              "GB/s that a rank sends to other hosts")
      .needs(measure);
  flags.number("--ranks-per-host", plan.links.ranks_per_host, kRanks, "Ranks that share a host")
      .needs(measure);
  flags.toggle("--json", plan.json, "Print a line of JSON, not a table");
}

void declare_tune(FlagTable& flags, TuneArguments& tune) {
  flags.footer("Example: weft tune --model moe-1.3b --micro-batch 8");
  add_model(flags, tune.model, "The sequence length");
  add_lora(flags, tune.model.adaptation);
  flags.number("--micro-batch,--batch", tune.micro_batch, kSize, "Sequences in a micro-batch (as for train)");
  flags.number("--budget", tune.budget_seconds, kWeight, "Seconds of timing for each kernel");
  flags.toggle("--json", tune.json, "Print a line of JSON for each kernel, not a table");
}

void declare_cache(FlagTable& flags, CacheArguments& cache) {
  flags.footer("Example: weft cache export h100.tuning");
  flags.choice("action", cache.action, "list|clear|export|import", "What to do");
  flags.word("file", cache.file, "FILE", "The file to export to (else standard output), or to import");
}

void declare_devices(FlagTable& /*flags*/, DevicesArguments& /*none*/) {}

/// Every command, and the variables that its flags are read into.
class Commands {
 public:
  Commands() {
    add("train", "Train a model, and write DIR/metrics.jsonl and DIR/model", declare_train);
    add("finetune", "Train with the defaults of fine-tuning", declare_finetune);
    add("eval", "Print a model's loss and perplexity on some data, as JSON", declare_eval);
    add("generate", "Print a prompt and the model's continuation of it", declare_generate);
    add("tokenize", "Tokenize data once, into a file that train and eval memory-map", declare_tokenize);
    add("inspect", "Print what would be trained on: the counts, and some records", declare_inspect);
    add("quantize", "Store a model with quantized experts, and print their error", declare_quantize);
    add("export", "Write a run as one model for transformers, or as adapters for PEFT", declare_export);
    add("plan", "Estimate a rank's memory, traffic and speed in training", declare_plan);
    add("tune", "Find and store the fastest kernels for training a model", declare_tune);
    add("cache", "List, clear, export or import tuning results and compiled code", declare_cache);
    add("devices", "List the devices and the CUDA libraries that Weft finds", declare_devices);
  }

  Arguments parse(std::span<const std::string> words) {
    const auto [command, answer, missing] = line_.parse(words);
    if (command == nullptr) return Help{answer};
    Flags stated = command->stated();
    if (const auto config = stated.extract("--config"))
      return parse_with_config(*command, stated, config.mapped().front());
    Arguments arguments = values_.at(command)();
    auto* train = std::get_if<TrainArguments>(&arguments);
    if (train != nullptr) train->stated = stated;
    if (missing.empty()) return arguments;
    // A checkpoint may have what is missing.
    if (train == nullptr || !train->resume) throw ValueError(missing);
    if (train->out.empty()) throw ValueError("--resume needs --out, the folder of the run");
    return arguments;
  }

 private:
  static Arguments parse_with_config(const FlagTable& command, const Flags& stated, const nn::Path& config) {
    if (config.empty()) throw ValueError("--config is empty, needs a path");
    std::vector<std::string> words =
        words_of(with_fallback(stated, read_config_file(config, command.rules()), command.rules()));
    words.insert(words.begin(), command.command());
    try {
      return Commands().parse(words);
    } catch (const ValueError& error) {
      // The command line's own values have passed.
      throw ValueError(absl::StrCat(config.string(), ": ", error.what()));
    }
  }

  template <class Values>
  void add(const char* name, const char* help, void (*declare)(FlagTable&, Values&)) {
    const auto values = std::make_shared<Values>();
    FlagTable& flags = line_.add_command(name, help);
    declare(flags, *values);
    values_[&flags] = [values] { return Arguments(*values); };
  }

  CommandLine line_{"weft", "Weft trains Mixture-of-Experts language models."};
  std::map<const FlagTable*, std::function<Arguments()>> values_;
};

}  // namespace

Arguments parse_arguments(std::span<const std::string> words) { return Commands().parse(words); }

TrainArguments parse_train_flags(const Flags& flags) {
  std::vector<std::string> words = words_of(flags);
  words.insert(words.begin(), "train");
  return std::get<TrainArguments>(parse_arguments(words));
}

const FlagRules& train_flag_rules() {
  static const FlagRules rules = [] {
    CommandLine line("", "");
    TrainArguments unused;
    FlagTable& flags = line.add_command("train", "");
    declare_train(flags, unused);
    return flags.rules();
  }();
  return rules;
}

}  // namespace weft::train
