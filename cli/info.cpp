// `info` and `inspect`.

#include <verbline/context.hpp>
#include <verbline/descriptor.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "json.hpp"
#include "paths.hpp"

namespace cli {

void info(bool json) {
  const vl::ContextInfo found = vl::Context().info();
  print(json ? to_json(found) : to_string(found));
}

void inspect(const std::string& descriptor) { print(load_descriptor(descriptor).describe()); }

}  // namespace cli
