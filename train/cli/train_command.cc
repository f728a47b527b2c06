// `weft train` and `weft finetune`, before and after their loop.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <optional>
#include <ostream>
#include <set>

#include "weft/dsl/error.h"
#include "weft/train/cli/config_file.h"
#include "weft/train/cli/dpo_reference.h"
#include "weft/train/cli/finetune_defaults.h"
#include "weft/train/cli/freezing.h"
#include "weft/train/cli/optimizer_flags.h"
#include "weft/train/cli/resume.h"
#include "weft/train/cli/setup.h"
#include "weft/train/cli/stop_signals.h"
#include "weft/train/cli/train_loop.h"
#include "weft/train/step_graph.h"

namespace weft::train {
namespace {

/// The stated flags, and those that a resumed run must not work out anew.
Flags settled_flags(const TrainArguments& arguments, const Setup& setup, int64_t batch) {
  Flags flags = arguments.stated;
  flags["--batch"] = {absl::StrCat(batch)};
  flags["--seq"] = {absl::StrCat(setup.seq())};
  flags["--seed"] = {absl::StrCat(arguments.model.seed)};
  flags["--dtype"] = {to_string(setup.placement().dtype)};
  flags["--optimizer"] = {arguments.optimizer};
  flags.try_emplace("--lr", std::vector{absl::StrCat(peak_rate(arguments, setup.source().recipe))});
  std::error_code ignored;
  if (!setup.source().folder.empty() || std::filesystem::is_regular_file(arguments.model.name, ignored)) {
    flags["--model"] = {std::filesystem::absolute(arguments.model.name)};
  }
  return flags;
}

void describe_run(const Setup& setup, int64_t rows, int64_t batch, int64_t micro_batch, std::ostream& notes) {
  const nn::ModelConfig& config = *setup.source().config;
  const nn::Placement& placement = setup.placement();
  notes << absl::StrFormat(
      "Training %s%.1fM parameters in %s on %s (%s): %d sequence%s of up to %d tokens, %d a step, %d at "
      "once\n",
      config.adaptation.lora ? "adapters on " : "", config.parameter_count() / 1e6,
      to_string(placement.dtype), placement.device.info().id, placement.device.info().name, rows,
      rows == 1 ? "" : "s", setup.seq(), batch, micro_batch);
  if (setup.mesh().world().size() > 1) {
    notes << "On " << to_string(setup.mesh().shape())
          << ". To save and stop, send mpirun SIGUSR1: after Ctrl-C it leaves little time to save\n";
  }
}

void describe_defaults(const Flags& defaults, std::ostream& notes) {
  if (defaults.empty()) return;
  notes << "With the defaults of fine-tuning:";
  for (const auto& [flag, values] : defaults) notes << ' ' << flag << ' ' << values.front();
  notes << '\n';
}

/// A flag that comes from the checkpoint is not held against one that is given now.
void refuse_idle_flags(const TrainArguments& given, const TrainArguments& arguments) {
  const auto refuse_if = [&](bool is_idle, const std::string& flag, const char* need) {
    if (is_idle && given.stated.contains(flag)) throw ValueError(flag + " needs " + need);
  };
  refuse_if(arguments.keep == 0, "--save-every", "a --keep above 0");
  refuse_if(arguments.held_out_files.empty() && arguments.data.held_out_share == 0, "--eval-every",
            "--eval-data or --eval-split");
  refuse_if(!arguments.data.pairs(), "--dpo-beta", "--objective dpo");
  refuse_if(arguments.data.pairs() && arguments.trainer.label_smoothing != 0, "--label-smoothing",
            "--objective cross-entropy");
  refuse_if(arguments.schedule != "wsd", "--decay-ratio", "--schedule wsd");
  refuse_if(arguments.schedule == "constant", "--min-lr", "a --schedule that falls");
  if (arguments.keep_best && arguments.keep == 0) throw ValueError("--keep-best needs a --keep above 0");
}

/// Sets what depends on the size of the data.
void settle_steps(TrainArguments& arguments, int64_t steps_in_an_epoch, bool has_held_out) {
  if (arguments.epochs)
    arguments.steps = whole_steps(*arguments.epochs * static_cast<double>(steps_in_an_epoch));
  if (!arguments.keep_best) return;
  if (!has_held_out) throw ValueError("--keep-best needs held-out data: give --eval-data or --eval-split");
  constexpr int64_t kEvaluations = 10;
  if (!arguments.evaluate_every) arguments.evaluate_every = ceil_div(arguments.steps, kEvaluations);
}

/// Ranks on a CPU share it, and --peak-tflops is then each one's part.
std::optional<double> peak_of_all_ranks(const TrainArguments& arguments, const Setup& setup) {
  const std::optional<double> peak = peak_flops(setup.placement().device.info(), arguments.peak_teraflops);
  return peak ? std::optional(*peak * setup.mesh().world().size()) : std::nullopt;
}

std::set<int64_t> rows_of_added_tokens(const TrainArguments& arguments, const Setup& setup) {
  std::set<int64_t> rows;
  for (const std::string& token : arguments.model.adaptation.added_tokens) {
    for (const int32_t id : setup.tokenizer().encode_bare(token, "--add-tokens")) rows.insert(id);
  }
  return rows;
}

/// Otherwise the run would only find at its end that it has no model to save.
void forget_a_lost_best(Run& run, const Console& console) {
  if (!run.best || run.best->step == run.steps_done) return;
  try {
    static_cast<void>(
        distributed::Checkpoint(run.folder.checkpoints().path_of(run.best->step), console.world));
  } catch (const distributed::DamagedCheckpointError& error) {
    console.notes << "warning: passing over the best checkpoint so far: " << error.what() << '\n';
    run.best.reset();
  }
}

/// A run that goes on from an old checkpoint must get at least as far as the model that it will replace.
void refuse_an_older_model(const Start& start, const RunFolder& folder) {
  const TrainArguments& arguments = start.arguments;
  if (arguments.steps >= folder.model_step() || arguments.steps == start.steps_done()) return;
  throw ValueError(absl::StrCat("the model in ", arguments.out.string(), " is of step ", folder.model_step(),
                                ", and --steps ", arguments.steps,
                                " would replace it by an older one: give more steps, or move the model"));
}

}  // namespace

void run(const TrainArguments& given, const Console& console) {
  Start start = Start::find(given, console.world);
  TrainArguments& arguments = start.arguments;
  refuse_idle_flags(given, arguments);
  Setup setup(arguments.model, console);
  Flags defaults;
  if (given.is_finetune && !start.checkpoint)
    defaults = apply_finetune_defaults(arguments, setup.source().config->adaptation.lora.has_value());
  const Recipe& recipe = setup.source().recipe;

  const int64_t asked_batch = arguments.batch.value_or(recipe.batch);
  auto [batches, held_out] = setup.read_for_training(arguments, asked_batch);
  const int64_t batch = std::min(asked_batch, batches.rows());
  const int64_t steps_in_an_epoch = ceil_div(batches.rows(), batch);
  settle_steps(arguments, steps_in_an_epoch, held_out.has_value());
  const optim::Schedule schedule = make_schedule(arguments, recipe);
  const Flags flags = settled_flags(arguments, setup, asked_batch);
  distributed::CheckpointNotes notes = notes_of_flags(flags);
  notes[kConfigNote] = setup.source().config->source.dump();
  notes[kDataNote] = batches.fingerprint();
  notes[kEncodingNote] = absl::StrCat(arguments.model.encoding);
  if (setup.generation_config().present()) notes[kGenerationConfigNote] = setup.generation_config().dump();
  if (held_out) notes[kHeldOutNote] = absl::StrCat(held_out->corpus().fingerprint());
  if (const nn::Path& tokenizer = setup.source().tokenizer; !tokenizer.empty())
    write_note(notes, kTokenizerNote, std::filesystem::absolute(tokenizer));
  write_list_note(notes, kAddedTokensNote, setup.source().added_tokens);
  // A resumed run reads no other weight from --model.
  const bool may_carry = !start.checkpoint || start.checkpoint->notes().contains(kCarriedNote);
  const nn::CarriedTensors carried = may_carry ? setup.find_carried() : nn::CarriedTensors();
  if (!carried.empty()) write_note(notes, kCarriedNote, std::filesystem::absolute(carried.folder()));
  start.note_roles(notes);
  if (arguments.data.pairs()) notes[kReferenceNote] = reference_fingerprint(arguments.model, setup);
  start.check_same_run(notes);
  TrainerOptions options = setup.fit_to_memory(arguments, batch);
  RunFolder folder(arguments.out, console.world,
                   {.overwrite = arguments.overwrite,
                    .resume = arguments.resume,
                    .checkpoint = start.checkpoint,
                    .keep = arguments.keep,
                    .config_text = config_file_text(flags, train_flag_rules())});
  refuse_an_older_model(start, folder);
  setup.placement().device.reset_peak_memory();
  std::set<nn::ParameterId> token_tables;
  const auto prepare = [&](nn::LanguageModel& model) {
    start.restore_roles(model);
    token_tables = choose_trained_weights(model, arguments.model.adaptation);
  };
  const LoadedModel loaded = start.checkpoint ? setup.load_blank(prepare) : setup.load(prepare);

  if (!token_tables.empty()) {
    options.edit_gradients = [token_tables, rows = rows_of_added_tokens(arguments, setup)](
                                 const auto& model) { keep_gradient_rows(model, token_tables, rows); };
  }
  std::optional<LoadedModel> reference;
  if (arguments.data.pairs()) {
    reference = load_reference(arguments.model, setup, loaded);
    options.objective = dpo_objective(reference->sharded, arguments.dpo_beta);
  }
  options.rule = make_rule(arguments, loaded.sharded);
  options.shrink_micro_batch = !arguments.data.micro_batch;
  if (arguments.graph == "auto" && obstacle_to_a_graph(loaded.sharded, options)) options.graph_seq = 0;
  Trainer trainer(loaded.sharded, options);
  if (start.checkpoint) {
    start.checkpoint->restore(loaded.sharded, trainer.optimizer());
    folder.checkpoints().continue_from(*start.checkpoint, loaded.sharded);
  }

  const StopSignals signals;
  describe_run(setup, batches.rows(), batch, trainer.micro_batch(), console.notes);
  describe_defaults(defaults, console.notes);
  start.announce(notes, console.notes);
  Run run{.arguments = arguments,
          .trainer = trainer,
          .batches = batches,
          .held_out = held_out,
          .held_out_objective = reference ? options.objective : cross_entropy_objective(),
          .steps_in_an_epoch = steps_in_an_epoch,
          .schedule = schedule,
          .flops = StepFlops(*setup.source().config),
          .peak_flops = peak_of_all_ranks(arguments, setup),
          .folder = folder,
          .notes = notes,
          .write_model = [&](const nn::Path& to,
                             const nn::Path& checkpoint) { setup.save(loaded, to, checkpoint, carried); },
          .steps_done = start.steps_done(),
          .best = start.best_so_far(notes)};
  forget_a_lost_best(run, console);
  run_to_the_end(run, console);
}

}  // namespace weft::train
