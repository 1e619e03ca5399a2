#include "runtime/files/model.h"

#include <algorithm>
#include <map>
#include <thread>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/strings/str_cat.h"
#include "runtime/files/relayout.h"
#include "runtime/profile/profiler.h"
#include "runtime/replay.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr size_t kMaxMissesShown = 16;

std::vector<int> CopyableInputs(const SavedVariant& variant) {
  const Graph& graph = variant.graph;
  std::vector<bool> is_bound = WrittenRoots(graph);
  for (const Tensor output : graph.outputs)
    is_bound[graph.root(output).id] = true;
  std::vector<int> inputs;
  for (const SavedArgument& argument : variant.arguments) {
    if (argument.is_constant()) continue;
    const auto* tensor =
        std::get_if<Tensor>(&graph.inputs[argument.input].value);
    if (tensor == nullptr || is_bound[tensor->id]) continue;
    is_bound[tensor->id] = true;
    inputs.push_back(argument.input);
  }
  return inputs;
}

const TensorType& InputType(const Graph& graph, int input) {
  return graph.type(std::get<Tensor>(graph.inputs[input].value));
}

}  // namespace

// One call's try of one variant.
class Model::Attempt {
 public:
  Attempt(Model& model, size_t variant)
      : model_(model),
        variant_(variant),
        entry_(model.entries_[variant]),
        is_ready_(entry_.is_ready),
        inputs_(Weights().begin(), Weights().end()),
        reals_(inputs_.size()),
        symbols_(entry_.signature.symbol_count()) {}

  bool Fill(const ArgumentMatcher::Given& given, std::string* why = nullptr) {
    return model_.matcher_.Fill(variant_, given, absl::MakeSpan(inputs_),
                                absl::MakeSpan(reals_), why);
  }

  bool Fits() {
    return entry_.signature.Matches(inputs_, absl::MakeSpan(symbols_));
  }

  void PlanCopies(Relayout& relayout) {
    for (const int input : entry_.copyable) {
      if (!inputs_[input].is_tensor) continue;
      relayout.Plan(InputType(saved().graph, input), inputs_[input].tensor);
    }
  }

  // After Fits.
  absl::Status Run(Host& host) {
    if (!is_ready_) {
      // A variant that these sizes rule out is not worth compiling.
      const absl::Status status =
          CheckRequirements(entry_.requirements, symbols_);
      if (!status.ok()) return {kMismatch, status.message()};
      SIROCCO_RETURN_IF_ERROR(model_.MakeReady(variant_, host));
      for (const HeldInput& held : saved().held) {
        inputs_[held.input] = entry_.placed[held.input];
      }
    }
    return TryProgram(*entry_.program, inputs_, host);
  }

  std::string WhyNot(const ArgumentMatcher::Given& given) {
    std::string why;
    if (!Fill(given, &why)) return why;
    return std::string(
        entry_.signature.Bind(inputs_, absl::MakeSpan(symbols_)).message());
  }

 private:
  const SavedVariant& saved() const {
    return model_.program().variants[variant_];
  }
  const std::vector<CallArgument>& Weights() const {
    return is_ready_ ? entry_.placed : entry_.inputs;
  }

  Model& model_;
  size_t variant_;
  const Entry& entry_;
  bool is_ready_;
  absl::FixedArray<CallArgument, 16> inputs_;
  absl::FixedArray<double, 16> reals_;
  absl::FixedArray<int64_t, 8> symbols_;
};

Model::Model(SavedFile file, const Options& options,
             std::shared_ptr<ProgramCache> programs)
    : file_(std::move(file)),
      max_elements_(options.max_elements),
      programs_(std::move(programs)),
      matcher_(file_.program) {}

absl::StatusOr<std::unique_ptr<Model>> Model::Load(
    const std::string& path, const Options& options,
    std::shared_ptr<ProgramCache> programs) {
  SIROCCO_ASSIGN_OR_RETURN(SavedFile file, SavedFile::Read(path));
  absl::Status status;
  for (SavedVariant& variant : file.program.variants) {
    if (status.ok()) status = Place(variant, options.placement);
  }
  if (!status.ok()) return Annotate(status, path);
  std::unique_ptr<Model> model(
      new Model(std::move(file), options, std::move(programs)));
  for (const SavedVariant& variant : model->program().variants) {
    if (status.ok()) status = model->AddEntry(variant);
  }
  if (!status.ok()) return Annotate(status, path);
  return model;
}

absl::Status Model::AddEntry(const SavedVariant& variant) {
  const Graph& graph = variant.graph;
  Entry& entry = entries_.emplace_back();
  SIROCCO_ASSIGN_OR_RETURN(entry.signature, Signature::Of(graph));
  SIROCCO_ASSIGN_OR_RETURN(entry.requirements,
                           RequirementsWithin(graph, max_elements_));
  entry.copyable = CopyableInputs(variant);
  entry.inputs.resize(graph.inputs.size());
  for (const HeldInput& held : variant.held) {
    CallArgument& input = entry.inputs[held.input];
    input = {held.weight >= 0, {}, held.integer};
    if (!input.is_tensor) continue;
    input.tensor = file_.Weight(held.weight);
    input.tensor.device = InputType(graph, held.input).device;
    // Only its alignment matters until it is placed.
    input.tensor.data =
        reinterpret_cast<void*>(program().weights[held.weight].byte_offset);
  }
  return absl::OkStatus();
}

absl::StatusOr<ProgramRef> Model::Compile(size_t variant) {
  Entry& entry = entries_[variant];
  const std::scoped_lock lock(entry.compiling);
  if (entry.program == nullptr) {
    Graph graph = program().variants[variant].graph;
    graph.requirements = entry.requirements;
    SIROCCO_ASSIGN_OR_RETURN(entry.program,
                             programs_->runtime().Compile(std::move(graph)));
  }
  return entry.program;
}

absl::Status Model::MakeReady(size_t variant, Host& host) {
  // The host lets go of its own locks in here.
  absl::Status status;
  const std::thread::id caller = std::this_thread::get_id();
  host.threads().Run([&](int /*index*/) {
    if (std::this_thread::get_id() == caller)
      status = Compile(variant).status();
  });
  SIROCCO_RETURN_IF_ERROR(status);
  Entry& entry = entries_[variant];
  std::vector<CallArgument> placed = entry.inputs;
  for (const HeldInput& held : program().variants[variant].held) {
    if (held.weight < 0) continue;
    TensorRef& tensor = placed[held.input].tensor;
    SIROCCO_ASSIGN_OR_RETURN(
        tensor.data, device_weights_.Find(file_, held.weight, tensor.device,
                                          programs_->runtime(), host));
  }
  const std::scoped_lock lock(entry.placing);
  if (!entry.is_ready) entry.placed = std::move(placed);
  entry.is_ready = true;
  return absl::OkStatus();
}

void Model::NoteMiss(size_t variant, const absl::Status& miss) const {
  const Profiler& profiler = programs_->runtime().profiler();
  if (!profiler.has_timelines()) return;
  profiler.AddInstant({kGuardMissKind,
                       program().variants[variant].graph.name,
                       {{"reason", std::string(miss.message())}}});
}

absl::Status Model::Call(absl::Span<const NamedArgument> arguments,
                         Matching matching, Host& host, size_t& variant) {
  ArgumentMatcher::Given given{matching};
  SIROCCO_RETURN_IF_ERROR(matcher_.Sort(arguments, given));
  std::map<size_t, absl::Status> misses;  // Of the variants that were run.
  for (variant = 0; variant < entries_.size(); ++variant) {
    Attempt attempt(*this, variant);
    if (!attempt.Fill(given) || !attempt.Fits()) continue;
    absl::Status status = attempt.Run(host);
    if (status.code() != kMismatch) return status;
    NoteMiss(variant, status);
    misses[variant] = std::move(status);
  }
  // The arguments may fit once they have the strides that were recorded.
  for (variant = 0; variant < entries_.size(); ++variant) {
    Attempt attempt(*this, variant);
    if (misses.contains(variant) || !attempt.Fill(given)) continue;
    Relayout relayout(*programs_, host, max_elements_);
    attempt.PlanCopies(relayout);
    if (!attempt.Fits()) continue;
    SIROCCO_RETURN_IF_ERROR(relayout.Run());
    absl::Status status = attempt.Run(host);
    if (status.code() != kMismatch) return status;
    misses[variant] = std::move(status);
  }
  std::string message = "the call fits no variant of the file";
  for (size_t i = 0; i < std::min(entries_.size(), kMaxMissesShown); ++i) {
    absl::StrAppend(&message, "\n  variant ", i, ": ",
                    misses.contains(i) ? std::string(misses[i].message())
                                       : Attempt(*this, i).WhyNot(given));
  }
  return {kMismatch, message};
}

}  // namespace sirocco
