#include "util/text.hpp"

#include <fcntl.h>

#include <algorithm>

#include "util/os/fd.hpp"

namespace verbline::detail {

std::vector<std::string> split_list(std::string_view list) {
  constexpr std::string_view separators = ", \t\r\n";
  std::vector<std::string> items;
  std::size_t start = list.find_first_not_of(separators);
  while (start != std::string_view::npos) {
    const std::size_t end = list.find_first_of(separators, start);
    items.emplace_back(list.substr(start, end - start));
    start = list.find_first_not_of(separators, end);
  }
  return items;
}

std::string read_small_file(const std::string& path) {
  const Fd file = Fd::open([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  if (!file) {
    return {};
  }
  std::string text(4096, '\0');
  const ssize_t got = ::read(file.get(), text.data(), text.size());
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
  return text;
}

}  // namespace verbline::detail
