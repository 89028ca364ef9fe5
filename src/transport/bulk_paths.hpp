#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "transport/bulk_path.hpp"

namespace verbline::detail {

/// The bulk paths of one link, the fastest first. This is the one place that chooses among them.
class BulkPaths {
 public:
  struct Exposed {
    /// Null if the memory is not exposed, and then the key is zero. It points into the list.
    const std::shared_ptr<BulkPath>* path = nullptr;
    RemoteKey key{};
  };

  BulkPaths() = default;
  explicit BulkPaths(std::vector<std::shared_ptr<BulkPath>> paths) noexcept
      : paths_(std::move(paths)) {
    for (const std::shared_ptr<BulkPath>& path : paths_) {
      shared_keys_ = shared_keys_ != nullptr ? shared_keys_ : path->shared_keys();
    }
  }

  /// Null unless some of the paths keep their keys in shared memory. Those all use this table.
  [[nodiscard]] SharedKeyTable* shared_keys() const noexcept { return shared_keys_; }

  /// Exposes `buffer` on the fastest path that supports its kind of memory.
  [[nodiscard]] Exposed expose(Buffer buffer, Access rights) const {
    return expose_with(buffer.kind, [&](BulkPath& path) { return path.expose(buffer, rights); });
  }
  [[nodiscard]] Exposed expose_message(Bytes message) const {
    return expose_with(MemoryKind::host,
                       [&](BulkPath& path) { return path.expose_message(message); });
  }

  /// The fastest path that reaches `remote` from local memory of the kind `local`. Null if the
  /// bytes have to go in frames.
  [[nodiscard]] BulkPath* attach(RemoteBuffer& remote, MemoryKind local) const {
    for (const std::shared_ptr<BulkPath>& path : paths_) {
      if (remote.key.key != 0 && path->supports(local, remote.kind) && path->attach(remote)) {
        return path.get();
      }
    }
    return nullptr;
  }

  /// The path whose transfers go on in the background, or null. A link has at most one.
  [[nodiscard]] BulkPath* asynchronous() const noexcept {
    for (const std::shared_ptr<BulkPath>& path : paths_) {
      if (!path->is_synchronous()) {
        return path.get();
      }
    }
    return nullptr;
  }

  /// As `BulkPath::close`, for each path.
  void close() const noexcept {
    for (const std::shared_ptr<BulkPath>& path : paths_) {
      path->close();
    }
  }

 private:
  template <class Expose>
  Exposed expose_with(MemoryKind kind, const Expose& expose_on) const {
    for (const std::shared_ptr<BulkPath>& path : paths_) {
      if (path->supports(MemoryKind::host, kind)) {
        const RemoteKey key = expose_on(*path);
        return key.key != 0 ? Exposed{&path, key} : Exposed();
      }
    }
    return {};
  }

  std::vector<std::shared_ptr<BulkPath>> paths_;
  SharedKeyTable* shared_keys_ = nullptr;
};

}  // namespace verbline::detail
