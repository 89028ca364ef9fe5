#pragma once

#include <string>
#include <string_view>

// What `--help` prints after the options. tests/cli/cases/help.sh runs every example.

namespace cli {

std::string general_footer();
std::string footer_of(std::string_view command);

}  // namespace cli
