#include "util/os/memory_map.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "util/iovec.hpp"
#include "util/os/fd.hpp"
#include "util/units.hpp"

namespace verbline::detail {
namespace {

/// These limits bound the time that `safe_access_to` takes.
constexpr int max_vmas = 64;
constexpr std::size_t max_scanned_bytes = 1 * mib;

struct Vma {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  SafeAccess access;
};

SafeAccess access_of(bool readable, bool writable, std::uint64_t inode,
                     std::string_view name) noexcept {
  // The memfd of `Context::allocate` is safe because it is sealed against shrinking. [vvar] and
  // similar mappings are the kernel's own pages.
  const bool is_safe =
      inode == 0 ? !name.starts_with("[v") : name == "/memfd:verbline-region (deleted)";
  return {.read = is_safe && readable, .write = is_safe && readable && writable};
}

/// `procmap_query` of Linux 6.11, which older headers lack.
struct ProcmapQuery {
  std::uint64_t size = sizeof(ProcmapQuery);
  std::uint64_t query_flags = 0;
  std::uint64_t query_addr = 0;
  std::uint64_t vma_start = 0;
  std::uint64_t vma_end = 0;
  std::uint64_t vma_flags = 0;
  std::uint64_t vma_page_size = 0;
  std::uint64_t vma_offset = 0;
  std::uint64_t inode = 0;
  std::uint32_t dev_major = 0;
  std::uint32_t dev_minor = 0;
  std::uint32_t vma_name_size = 0;
  std::uint32_t build_id_size = 0;
  std::uint64_t vma_name_addr = 0;
  std::uint64_t build_id_addr = 0;
};

/// Looks up this process's mappings (VMAs), with `PROCMAP_QUERY` or by scanning /proc's text.
class VmaReader {
 public:
  [[nodiscard]] bool has_scanned() const noexcept { return scans_; }

  /// The mapping that contains `address`. Each call must pass a higher address than the last.
  std::optional<Vma> at(std::uint64_t address) noexcept {
    if (!maps_) {
      return std::nullopt;
    }
    const std::optional<Vma> vma = scans_ ? std::nullopt : query(address);
    return scans_ ? scan(address) : vma;
  }

 private:
  std::optional<Vma> query(std::uint64_t address) noexcept {
    // Only a mapped file can have a longer name, and such a mapping is never safe.
    std::array<char, 128> name{};
    ProcmapQuery query{.query_addr = address,
                       .vma_name_size = name.size(),
                       .vma_name_addr = address_of(name.data())};
    if (::ioctl(maps_.get(), _IOWR('f', 17, ProcmapQuery), &query) != 0) {
      scans_ = errno != ENOENT && errno != ENAMETOOLONG;
      return std::nullopt;
    }
    return Vma{.start = query.vma_start,
               .end = query.vma_end,
               .access = access_of((query.vma_flags & 1U) != 0, (query.vma_flags & 2U) != 0,
                                   query.inode, name.data())};
  }

  std::optional<Vma> scan(std::uint64_t address) noexcept {
    for (std::string_view line = next_line(); !line.empty(); line = next_line()) {
      if (const Vma vma = parse(line); vma.end > address) {
        return vma.start <= address ? std::optional(vma) : std::nullopt;
      }
    }
    return std::nullopt;
  }

  /// Parses a line such as "7f00-7f80 rw-p 00000000 00:00 0    [heap]".
  static Vma parse(std::string_view line) noexcept {
    const auto field = [&](char separator) {
      const std::string_view text = line.substr(0, line.find(separator));
      line.remove_prefix(std::min(line.find_first_not_of(separator, text.size()), line.size()));
      return text;
    };
    const auto number = [&](char separator, int base) {
      const std::string_view text = field(separator);
      std::uint64_t value = UINT64_MAX;
      std::from_chars(text.data(), text.data() + text.size(), value, base);
      return value;
    };
    const std::uint64_t start = number('-', 16);
    const std::uint64_t end = number(' ', 16);
    const std::string_view rights = field(' ');
    field(' ');  // The offset
    field(' ');  // The device
    const std::uint64_t inode = number(' ', 10);
    return {.start = start,
            .end = end,
            .access = access_of(rights.starts_with('r'), rights.starts_with("rw"), inode, line)};
  }

  /// Returns an empty string at the end of the file.
  std::string_view next_line() noexcept {
    while (unread_.find('\n') == std::string_view::npos) {
      const std::size_t kept = unread_.size();
      std::memmove(text_.data(), unread_.data(), kept);
      const ssize_t got = ::read(maps_.get(), text_.data() + kept, text_.size() - kept);
      if (got <= 0 || scanned_bytes_ > max_scanned_bytes) {
        return {};
      }
      scanned_bytes_ += static_cast<std::size_t>(got);
      unread_ = {text_.data(), kept + static_cast<std::size_t>(got)};
    }
    const std::string_view line = unread_.substr(0, unread_.find('\n'));
    unread_.remove_prefix(line.size() + 1);
    return line;
  }

  Fd maps_ = Fd::open([] { return ::open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC); });
  bool scans_ = false;
  std::array<char, 8 * kib> text_{};
  std::string_view unread_ = "";  // NOLINT(*-redundant-string-init): `memmove` takes no null.
  std::size_t scanned_bytes_ = 0;
};

}  // namespace

SafeAccess safe_access_to(Bytes range) noexcept {
  VmaReader reader;
  SafeAccess all{.read = true, .write = true};
  std::uint64_t address = address_of(range.data());
  const std::uint64_t end = address + range.size();
  for (int count = 0; all.read && address < end; ++count) {
    const Vma vma = count < max_vmas ? reader.at(address).value_or(Vma()) : Vma();
    all.read = vma.access.read;
    all.write = all.write && vma.access.write;
    address = vma.end;
  }
  all.was_scanned = reader.has_scanned();
  return all;
}

}  // namespace verbline::detail
