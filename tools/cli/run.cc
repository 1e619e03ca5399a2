#include <algorithm>
#include <span>

#include "tools/cli/arrays.h"
#include "tools/cli/commands.h"
#include "tools/cli/elements.h"
#include "tools/cli/inputs.h"
#include "tools/cli/npy.h"
#include "tools/cli/session.h"
#include "tools/cli/words.h"

namespace sirocco::cli {
namespace {

using Outputs = std::span<const sirocco_named_tensor>;

// Prints what lies at `at` along the axes from `axis` on. If `abridge`, only
// the ends of each axis.
void PrintValues(const DLTensor& tensor, int axis, const char* at, bool abridge,
                 std::ostream& out) {
  constexpr int64_t kEdge = 3;
  if (axis == tensor.ndim) {
    out << ElementText(at, tensor.dtype);
    return;
  }
  const int64_t size = tensor.shape[axis];
  const int64_t step = tensor.strides[axis] * (tensor.dtype.bits / 8);
  const std::string gap =
      axis + 1 == tensor.ndim ? ", " : ",\n" + std::string(axis + 1, ' ');
  out << '[';
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) out << gap;
    if (abridge && i == kEdge && size > 2 * kEdge) {
      out << "..." << gap;
      i = size - kEdge;
    }
    PrintValues(tensor, axis + 1, at + i * step, abridge, out);
  }
  out << ']';
}

void Print(Outputs outputs, std::ostream& out) {
  constexpr int64_t kMostInFull = 1000;
  for (const auto& [name, tensor] : outputs) {
    out << name << ": " << DTypeName(tensor.dtype) << '['
        << JoinSizes(ShapeOf(tensor)) << "]\n";
    const int64_t count = ElementCount(ShapeOf(tensor));
    if (count == 0) continue;
    PrintValues(tensor, 0,
                static_cast<const char*>(tensor.data) + tensor.byte_offset,
                count > kMostInFull, out);
    out << '\n';
  }
}

struct Destination {
  std::string name;  // Of the one output that it takes, if any is named.
  std::string path;
  bool is_npy() const { return !path.ends_with(".safetensors"); }
  bool takes_next() const { return name.empty() && is_npy(); }
};

Destination ParseDestination(const std::string& word) {
  const size_t equals = word.find('=');
  Destination to = {.path = word};
  // A folder's name may hold the sign too.
  if (equals < word.find('/') && equals != std::string::npos) {
    to = {word.substr(0, equals), word.substr(equals + 1)};
  }
  if (to.is_npy() && !to.path.ends_with(".npy") && to.path != "-") {
    throw Error("cannot tell what to write to " + to.path +
                ": end its name in .npy or .safetensors");
  }
  return to;
}

[[noreturn]] void FailToChoose(const std::string& problem, Outputs outputs) {
  throw Error(problem + ", but the model gave " +
              ListNames(outputs, &sirocco_named_tensor::name) +
              "; pick with -o NAME=FILE.npy, or keep all with -o "
              "FILE.safetensors");
}

// What goes to each destination.
std::vector<Outputs> Assign(Outputs outputs,
                            const std::vector<Destination>& destinations) {
  const size_t in_order =
      std::ranges::count_if(destinations, &Destination::takes_next);
  if (in_order != 0 && in_order != outputs.size()) {
    FailToChoose("-o has room for " + std::to_string(in_order), outputs);
  }
  std::vector<Outputs> shares;
  size_t next = 0;
  for (const Destination& to : destinations) {
    if (to.name.empty()) {
      shares.push_back(to.is_npy() ? outputs.subspan(next++, 1) : outputs);
      continue;
    }
    const auto found =
        std::ranges::find(outputs, to.name, &sirocco_named_tensor::name);
    if (found == outputs.end()) FailToChoose("-o names " + to.name, outputs);
    shares.emplace_back(found, 1);
  }
  return shares;
}

void Write(Outputs outputs, const std::vector<Destination>& destinations) {
  const std::vector<Outputs> shares = Assign(outputs, destinations);
  for (size_t i = 0; i < shares.size(); ++i) {
    const std::string& path = destinations[i].path;
    if (destinations[i].is_npy()) {
      WriteTo(path,
              [&](std::ostream& out) { WriteNpy(shares[i][0].tensor, out); });
    } else {
      Check(sirocco_safetensors_write(path.c_str(), shares[i].data(),
                                      shares[i].size()));
    }
  }
}

}  // namespace

void Run(const RunOptions& options) {
  std::vector<Destination> destinations(options.outputs.size());
  std::ranges::transform(options.outputs, destinations.begin(),
                         ParseDestination);
  WithModel(options.model, [&](const Session& session) {
    const Inputs inputs(session.info, options.inputs);
    const Owned<sirocco_tensors> result = inputs.Call(session.model);
    const Outputs outputs(result->items, result->count);
    if (!destinations.empty()) return Write(outputs, destinations);
    WriteTo("-", [&](std::ostream& out) { Print(outputs, out); });
  });
}

}  // namespace sirocco::cli
