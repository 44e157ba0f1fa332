#pragma once

#include "compiler/driver/Compile.h"

#include <map>

namespace f8c::cli {

struct StockModel {
  ModelText text;
  std::int64_t tokens;
};

/// The models of `--model-type`, by name.
const std::map<std::string, StockModel> &stockModels();

} // namespace f8c::cli
