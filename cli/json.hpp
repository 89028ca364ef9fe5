#pragma once

#include <string>
#include <verbline/context.hpp>

#include "bench/figures.hpp"

// All JSON output is produced here, so that only one file compiles the JSON library.

namespace cli {

std::string to_json(const verbline::ContextInfo& info);
std::string to_json(const Figures& figures);
std::string to_json(const TransformFigures& figures);

}  // namespace cli
