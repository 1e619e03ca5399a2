// The runtime, model and trace that a subcommand works with.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sirocco/c_files.h"
#include "sirocco/cpp/error.h"
#include "tools/cli/commands.h"
#include "tools/cli/io.h"

namespace sirocco::cli {

Owned<sirocco_runtime> NewRuntime(std::vector<std::string> libdevice);

// "cpu", "cuda" or "cuda:1"
DLDevice ParseDevice(const std::string& text);

struct Session {
  sirocco_runtime* runtime;
  const sirocco_model* model;  // It takes and gives CPU memory.
  const sirocco_model_info& info;
};

// Loads the model for `work`. A trace is written even if the work fails.
void WithModel(const ModelOptions& options,
               const std::function<void(const Session&)>& work);

}  // namespace sirocco::cli
