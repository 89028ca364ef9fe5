#include "transport/shm/peer_mappings.hpp"

#include <sys/stat.h>

#include <atomic>
#include <charconv>
#include <string>

#include "util/errors.hpp"
#include "util/text.hpp"

namespace verbline::detail::shm {
namespace {

/// The number of peers' regions that all the workers of this process have mapped.
std::atomic<std::size_t> peer_mapping_count = 0;

/// An eighth of `vm.max_map_count`. The rest is left to the application, its threads and its
/// allocator.
std::size_t max_peer_mappings() {
  std::size_t limit = 65530;  // The kernel's default.
  const std::string setting = read_small_file("/proc/sys/vm/max_map_count");
  std::from_chars(setting.data(), setting.data() + setting.size(), limit);
  return limit / 8;
}

}  // namespace

/// A mapping that counts towards `peer_mapping_count`. It removes itself from the table when its
/// last import is destroyed.
class PeerMappings::Shared : NonMovable {
 public:
  Shared(PeerMappings& table, const Key& key, const Fd& file)
      : table_(&table),
        key_(key),
        mapping_(Mapping::shared(file, 0, key.size, key.writable, InChild::dropped)) {
    ++peer_mapping_count;
  }
  ~Shared() {
    table_->mappings_.erase(key_);
    --peer_mapping_count;
  }

  [[nodiscard]] const Mapping& mapping() const noexcept { return mapping_; }

 private:
  PeerMappings* table_;
  Key key_;
  Mapping mapping_;
};

std::shared_ptr<const Mapping> PeerMappings::map(const Fd& file, std::uint64_t peer_address,
                                                 bool writable) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) {
    throw system_error("fstat");
  }
  const Key key{.inode = status.st_ino,
                .size = static_cast<std::uint64_t>(status.st_size),
                .peer_address = peer_address,
                .writable = writable};
  if (const auto found = mappings_.find(key); found != mappings_.end()) {
    return found->second.lock();
  }
  if (const std::size_t limit = max_peer_mappings(); peer_mapping_count >= limit) {
    throw system_error(
        fmt::format("{} regions of peers are mapped, an eighth of vm.max_map_count", limit),
        ENOMEM);
  }
  const auto shared = std::make_shared<const Shared>(*this, key, file);
  std::shared_ptr<const Mapping> mapping(shared, &shared->mapping());
  mappings_.emplace(key, mapping);
  return mapping;
}

}  // namespace verbline::detail::shm
