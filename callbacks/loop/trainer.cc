#include "torchtap/callbacks/loop/trainer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "torchtap/base/libtorch/generators.h"
#include "torchtap/base/libtorch/torch_calls.h"
#include "torchtap/base/messages.h"
#include "torchtap/callbacks/loop/resumption.h"
#include "torchtap/records/stats/collector.h"

namespace torchtap {
namespace {

using internal::Batches;

constexpr double kNone = std::numeric_limits<double>::quiet_NaN();

// Losses on a device come back together, now and then.
class MeanLoss {
 public:
  explicit MeanLoss(double sum = 0, double weight = 0) : sum_(sum), weight_(weight) {}

  void add(const at::Tensor& loss, double weight) {
    if (!loss.defined() || weight == 0) return;
    weight_ += weight;
    if (loss.is_cpu()) {
      sum_ += loss.item<double>() * weight;
      return;
    }
    gathering_.add(internal::value_of(loss),
                   [this, weight](double value) { sum_ += value * weight; });
    if (++gathered_ % 1024 != 0) return;
    travelling_.fetch();
    travelling_ = std::exchange(gathering_, {});
    travelling_.send();
  }

  double sum() {
    travelling_.fetch();
    gathering_.fetch();
    return sum_;
  }
  double weight() const { return weight_; }
  double value() { return weight_ == 0 ? kNone : sum() / weight_; }

 private:
  double sum_, weight_;
  internal::Collector gathering_, travelling_;
  int64_t gathered_ = 0;
};

// Hands `use` the function that computes the current batch's loss, and adds the first to the mean.
void run_batch(BatchScope& batch, Batches& batches, std::optional<double>& examples, MeanLoss& mean,
               absl::FunctionRef<void(const at::Tensor& loss, Batches::Compute again)> use) {
  examples.reset();
  if (batch.cancelled()) return;
  batches.with_batch(batch, examples, [&](Batches::Compute compute) {
    const at::Tensor loss = compute();
    mean.add(loss, examples.value_or(1));
    if (loss.defined()) use(loss, compute);
  });
}

// The result is set before the pass ends, where a checkpoint may save it.
void validate(RunScope& run, Batches& batches, std::optional<double>& examples, double& result) {
  const Scope validation = run.validation(Modes::kEval);
  if (!validation) return;
  MeanLoss mean;
  const absl::Cleanup left = [&] { batches.leave(); };
  for (batches.begin(); !batches.at_end(); batches.advance()) {
    BatchScope batch = run.batch();
    run_batch(batch, batches, examples, mean, [&](const at::Tensor& loss, Batches::Compute) {
      batch.set_loss(loss, examples.value_or(1));
    });
    batch.cancelled();  // Nothing is left to skip.
    batch.end();
    if (validation.cancelled()) break;
  }
  result = mean.value();
}

std::vector<double> flatten(const std::vector<EpochLosses>& history) {
  std::vector<double> losses;
  for (const auto& [train, validation] : history) losses.insert(losses.end(), {train, validation});
  return losses;
}

std::vector<EpochLosses> history_from(const std::vector<double>& losses) {
  std::vector<EpochLosses> history;
  for (size_t i = 0; i + 1 < losses.size(); i += 2) history.push_back({losses[i], losses[i + 1]});
  return history;
}

// One call of `fit`. A program may make several with one Checkpointer, whose checkpoints then hold
// the results of the earlier ones too.
//
// Note [Resuming a loader]
// A loader has no state that can be saved. So its epoch is begun again, from the state that the
// CPU's generator had then, and the batches that are done are passed over. The next one is fetched
// from the state in which it was, or would have been.
class Fit {
 public:
  Fit(RunScope& run, const TrainerOptions& options, Batches& train, Batches* validation,
      std::optional<double>& examples)
      : run_(run),
        context_(run.context()),
        resumption_(context_.resumption()),
        options_(options),
        train_(train),
        validation_(validation),
        examples_(examples),
        size_(train.size()) {
    context_.account().expect_averaged_steps(options.accumulate());
    if (!resumption_.loop_state().empty()) load(resumption_.loop_state());
    resumption_.save_loop_with([this] { return save(); });
  }
  Fit(const Fit&) = delete;
  Fit& operator=(const Fit&) = delete;

  std::vector<EpochLosses> run() {
    if (is_resumed_ && !has_work()) {
      internal::say(
          "The checkpoint shows that this fit has ended already, so it trains nothing. To train "
          "on, raise its epochs, max_steps or patience. To start anew, use another folder.");
    }
    while (has_work()) run_epoch();
    return history_;
  }

 private:
  bool has_work() const {
    return !is_over_ && !run_.cancelled() &&
           (is_in_epoch_ ? !is_at_limit() || is_validation_due(true) : may_begin_epoch());
  }
  int64_t steps() const { return context_.step() - first_step_; }
  bool is_at_limit(int64_t more = 0) const {
    return options_.max_steps() && steps() + more >= *options_.max_steps();
  }
  bool may_begin_epoch() const {
    return !is_at_limit() && (!epochs_ || std::ssize(history_) < *epochs_);
  }
  bool is_validation_due(bool ends_epoch) const {
    if (validation_ == nullptr || validated_at_ == steps()) return false;
    return options_.validate_every() ? steps() > 0 && steps() % *options_.validate_every() == 0
                                     : ends_epoch;
  }
  at::Tensor generator_state() const {
    return resumption_.has_saver() ? internal::state_of(internal::default_generator())
                                   : at::Tensor();
  }

  void validate_if_due(bool ends_epoch) {
    if (!is_validation_due(ends_epoch)) return;
    validated_at_ = steps();
    validate(run_, *validation_, examples_, history_.back().validation);
  }

  void announce_last_step() {
    std::optional<int64_t> last;
    if (size_ && epochs_ && *epochs_ < std::numeric_limits<int32_t>::max())
      last = context_.step() - context_.batch() + (*size_ * (*epochs_ - std::ssize(history_) + 1));
    if (const auto limit = options_.max_steps(); limit && (!last || *last - first_step_ > *limit))
      last = first_step_ + std::min(*limit, std::numeric_limits<int64_t>::max() - first_step_);
    if (last) context_.set_last_step(*last);
  }

  // With the loader at its first batch.
  bool has_other_batches() {
    return (saved_size_ >= 0 && train_.size().value_or(saved_size_) != saved_size_) ||
           (first_count_ >= 0 && !train_.at_end() && train_.count_current() != first_count_);
  }

  // There is no telling which examples are done, and passing over batches would skip others.
  void restart_epoch(const at::Tensor& generator_state) {
    internal::say(c10::str("The batches have another size or number than those of the checkpoint, ",
                           "so epoch ", history_.size(), " starts again from its first batch."));
    internal::set_state(internal::default_generator(), generator_state);
    resumption_.restart_epoch();
    mean_ = MeanLoss();
    has_fetched_ = false;
    before_fetch_.reset();
    size_ = train_.size();
    if (!options_.validate_every()) validated_at_ = -1;
    announce_last_step();
  }

  // See Note [Resuming a loader].
  void begin_loader() {
    const int64_t done = context_.batch();
    if (done == 0) {
      at_epoch_start_ = generator_state();
      return train_.begin();
    }
    const at::Generator generator = internal::default_generator();
    const at::Tensor now = internal::state_of(generator);
    internal::set_state(generator, at_epoch_start_);
    train_.begin();
    if (has_other_batches()) return restart_epoch(now);
    for (int64_t i = 0; i < done; ++i) {
      TORCH_CHECK(!train_.at_end(), "The checkpoint is ", done,
                  " batches into an epoch, but the loader has ", i,
                  ". Resume with the data that the run had.");
      if (i + 1 < done) train_.advance();
    }
    if (before_fetch_.defined()) {
      internal::set_state(generator, before_fetch_);
      train_.advance();
      train_.at_end();
    }
    internal::set_state(generator, now);
  }

  void run_epoch() {
    if (!std::exchange(is_in_epoch_, true)) {
      history_.push_back({kNone, kNone});
      mean_ = MeanLoss();
      has_fetched_ = false;
      before_fetch_.reset();
      if (!options_.validate_every()) validated_at_ = -1;
    }
    const Scope epoch = run_.epoch(size_);
    announce_last_step();
    if (!epoch.cancelled()) train(epoch);
    history_.back().train = mean_.value();
    if (!epoch.cancelled()) validate_if_due(/*ends_epoch=*/true);
    if (is_at_limit() && !epoch.cancelled()) resumption_.stop_here();
    // Left by a cancellation. They must not leak into the next epoch.
    if (context_.account().accumulated_batches(nullptr) > 0) context_.account().clear_gradients();
    is_in_epoch_ = false;
  }

  void train(const Scope& epoch) {
    const absl::Cleanup left = [&] { train_.leave(); };
    begin_loader();
    while (true) {
      if (context_.batch() > 0) {
        validate_if_due(/*ends_epoch=*/false);
        if (epoch.cancelled() || is_at_limit()) return;
        if (!std::exchange(has_fetched_, false)) train_.advance();
        before_fetch_.reset();
      }
      if (train_.at_end()) break;
      BatchScope batch = run_.batch();
      run_batch(batch, train_, examples_, mean_,
                [&](const at::Tensor& loss, Batches::Compute again) { learn(batch, loss, again); });
      if (context_.batch() == 0) first_count_ = train_.latest_count;
      batch.cancelled();  // Whatever it was to skip has been.
      batch.end();
      if (epoch.cancelled()) return;
    }
    TORCH_CHECK(context_.batch() > 0 || epochs_, "The loader gives no batch in epoch ",
                history_.size(),
                ", so max_steps cannot be reached. Give one that can be read again.");
    size_ = context_.batch();
  }

  // Only the next batch can tell.
  bool is_last(BatchScope& batch) {
    if (is_at_limit(1)) return true;
    before_fetch_ = generator_state();
    has_fetched_ = true;
    return batch.load([&] {
      train_.advance();
      return train_.at_end();
    });
  }

  bool backward(BatchScope& batch, const at::Tensor& loss) const {
    return batch.backward(options_.loss_scale() == 1 ? loss : loss.mul(options_.loss_scale()));
  }

  void learn(BatchScope& batch, const at::Tensor& loss, Batches::Compute again) {
    backward(batch, loss);
    const int64_t batches = context_.account().accumulated_batches(nullptr);
    if (batch.cancelled() || batches == 0 || (batches < options_.accumulate() && !is_last(batch)))
      return;
    batch.average_gradients();
    if (is_lbfgs_ || options_.closure()) {
      // LBFGS begins with the loss at the present weights, whose gradients are there.
      bool is_known = is_lbfgs_;
      batch.step(context_.optimizer(), [&] {
        if (std::exchange(is_known, false)) return loss;
        context_.account().clear_gradients();
        const at::Tensor anew = again();
        if (anew.defined() && backward(batch, anew)) batch.average_gradients();
        return anew.defined() ? anew : loss;
      });
    } else {
      batch.step();
    }
    batch.zero_grad();
  }

  State save() {
    State state;
    state.set_part("earlier_fits", earlier_fits_);
    state.set("losses", flatten(history_));
    state.set("first_count", first_count_);
    state.set("mean", std::vector{mean_.sum(), mean_.weight()});
    state.set("first_step", first_step_);
    state.set("validated_at", validated_at_);
    state.set("size", size_.value_or(-1));
    state.set("in_epoch", is_in_epoch_);
    state.set("at_epoch_start", at_epoch_start_);
    state.set("before_fetch", before_fetch_);
    return state;
  }

  void load(const State& state) {
    const std::string fit = std::to_string(resumption_.run_number());
    earlier_fits_ = state.part("earlier_fits");
    if (resumption_.run_number_of_state() < resumption_.run_number()) {
      earlier_fits_.set(std::to_string(resumption_.run_number_of_state()), state.tensor("losses"));
      return;
    }
    is_resumed_ = true;
    is_over_ = resumption_.run_number_of_state() > resumption_.run_number();
    if (is_over_) {
      if (earlier_fits_.contains(fit)) history_ = history_from(earlier_fits_.numbers(fit));
      return;
    }
    history_ = history_from(state.numbers("losses"));
    if (state.contains("first_count")) first_count_ = state.integer("first_count");
    saved_size_ = state.integer("size");
    mean_ = MeanLoss(state.numbers("mean").at(0), state.numbers("mean").at(1));
    first_step_ = state.integer("first_step");
    validated_at_ = state.integer("validated_at");
    if (!size_ && saved_size_ >= 0) size_ = saved_size_;
    is_in_epoch_ = state.integer("in_epoch") != 0;
    at_epoch_start_ = state.tensor("at_epoch_start");
    before_fetch_ = state.tensor("before_fetch");
    has_fetched_ = before_fetch_.defined();
    if (is_in_epoch_) history_.back().train = mean_.value();
  }

  RunScope& run_;
  Context& context_;
  internal::Resumption& resumption_;
  const TrainerOptions& options_;
  Batches& train_;
  Batches* validation_;
  std::optional<double>& examples_;
  const std::optional<int64_t> epochs_ =
      options_.max_steps() ? options_.epochs() : options_.epochs().value_or(1);
  const bool is_lbfgs_ = internal::is_lbfgs(context_.optimizer());

  std::optional<int64_t> size_;  // Of an epoch.
  int64_t first_step_ = context_.step(), validated_at_ = -1;
  std::vector<EpochLosses> history_;
  State earlier_fits_;
  int64_t saved_size_ = -1;
  int64_t first_count_ = -1;  // The examples in the epoch's first batch.
  MeanLoss mean_;
  bool is_resumed_ = false, is_over_ = false, is_in_epoch_ = false;
  bool has_fetched_ = false;                  // The loader is at the next batch already.
  at::Tensor at_epoch_start_, before_fetch_;  // States of the generator.
};

}  // namespace

Trainer::Trainer(torch::nn::Module& model, torch::optim::Optimizer& optimizer,
                 const TrainerOptions& options)
    : model_(model), optimizer_(optimizer), options_(options) {
  TORCH_CHECK(options.epochs().value_or(0) >= 0, "epochs must not be negative, and is ",
              *options.epochs(), ".");
  TORCH_CHECK(options.accumulate() >= 1, "accumulate must be at least 1, and is ",
              options.accumulate(), ".");
  TORCH_CHECK(options.max_steps().value_or(0) >= 0, "max_steps must not be negative, and is ",
              *options.max_steps(), ".");
  TORCH_CHECK(options.validate_every().value_or(1) >= 1,
              "validate_every must be at least 1, and is ", *options.validate_every(), ".");
  TORCH_CHECK(options.accumulate() == 1 || !(options.closure() || internal::is_lbfgs(optimizer)),
              "An optimizer's closure computes one batch, so it cannot accumulate ",
              options.accumulate(), ". Use larger batches.");
}

void Trainer::set_batch_size(double examples) {
  TORCH_CHECK(examples >= 0 && std::isfinite(examples), "A batch cannot have ", examples,
              " examples.");
  examples_ = examples;
}

std::vector<EpochLosses> Trainer::run(Batches& train, Batches* validation) {
  TORCH_CHECK(validation != nullptr || !options_.validate_every(),
              "validate_every needs a loader for validation. Give fit() one.");
  internal::clear_gradients(optimizer_);
  const RunOptions run_options = RunOptions()
                                     .optimizer(&optimizer_)
                                     .loss_scale(options_.loss_scale())
                                     .first_step(options_.first_step());
  const absl::Cleanup done = [this] { context_ = nullptr; };
  std::optional<Fit> fit;  // The run's last checkpoint asks for its state.
  RunScope run = callbacks_.run(model_, run_options);
  context_ = &run.context();
  return fit.emplace(run, options_, train, validation, examples_).run();
}

double Trainer::run_validation(Batches& validation) {
  const absl::Cleanup done = [this] { context_ = nullptr; };
  RunScope run = callbacks_.run(model_, RunOptions().optimizer(&optimizer_).trains(false));
  context_ = &run.context();
  double loss = kNone;
  torchtap::validate(run, validation, examples_, loss);
  return loss;
}

}  // namespace torchtap
