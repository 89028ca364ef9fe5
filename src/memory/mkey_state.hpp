#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>
#include <verbline/detail/list.hpp>
#include <verbline/mkey.hpp>

#include "memory/domain_keys.hpp"
#include "offload/transform_attrs.hpp"

namespace verbline::detail {

inline constexpr std::uint32_t max_layout_entries = 64;

/// All that an mkey has been configured with. It never changes: a request replaces it.
struct MkeySettings {
  [[nodiscard]] std::uint64_t wire_size() const noexcept { return attrs.wire_size(layout.size()); }

  MemoryAccess access = MemoryAccess::none;
  Layout layout;
  TransformAttrs attrs;
};

/// A request that will configure or invalidate an mkey. Later ones are checked against its outcome
/// while it exists, but each is applied to what the mkey has when its turn comes.
class MkeyChange : public Hook<MkeyChange> {
 public:
  /// Throws `invalid_argument`, naming the field, unless the result would be valid.
  MkeyChange(std::shared_ptr<MkeyState> mkey, const MkeyConfig& config);

  /// One that invalidates.
  explicit MkeyChange(std::shared_ptr<MkeyState> mkey);

  [[nodiscard]] MkeyState& mkey() const noexcept { return *mkey_; }

  /// Its outcome, as far as that is known.
  [[nodiscard]] const MkeySettings& settings() const noexcept { return *settings_; }

  /// Whether the mkey could move bytes before or after it, if it were applied now.
  [[nodiscard]] bool affects_usable_mkey() const noexcept;

  /// Works the outcome out for what the mkey has now. Throws if that is invalid, or it is
  /// destroyed.
  void rebase();

  /// Throws as `rebase` does.
  void apply();

 private:
  void build_on(std::shared_ptr<const MkeySettings> base);

  std::shared_ptr<MkeyState> mkey_;
  bool configures_;
  std::optional<MemoryAccess> access_;
  std::optional<Layout> layout_;
  bool replaces_signature_ = false;
  TransformAttrs attrs_;
  std::shared_ptr<const MkeySettings> base_;
  std::shared_ptr<const MkeySettings> settings_;
};

/// What stands behind an `Mkey`, on any device. It is used under the worker lock, and requests and
/// grants may keep it after it has been destroyed.
class MkeyState : NonMovable {
 public:
  /// `keys` lasts until `destroy`.
  MkeyState(const DomainKeys& keys, const MkeyOptions& options);

  [[nodiscard]] const MkeyOptions& options() const noexcept { return options_; }
  [[nodiscard]] const std::shared_ptr<const MkeySettings>& settings() const noexcept {
    return settings_;
  }

  /// Whether the mkey allows a transfer, and where that lies. `wanted` is of the mkey's own rights.
  MkeyStatus locate(TransformDirection direction, Span wire, MemoryAccess wanted,
                    Extent& extent) const noexcept;

  /// The word of a remote atomic. Nothing unless it lies in one piece, and is not transformed.
  [[nodiscard]] PinnedSpan word_at(std::uint64_t offset) const noexcept;

  /// A run of its present layout.
  [[nodiscard]] PinnedSpan pin(Layout::Run run, TransformDirection direction) const noexcept {
    return keys_->pin(run, local_access_for(direction));
  }

  /// For what `pin` or `word_at` has given.
  [[nodiscard]] bool needs_check(const PinnedSpan& part, CopyStep step) const noexcept {
    return keys_->needs_check(part, step);
  }

  /// What its errors are of, even once it has been invalidated.
  [[nodiscard]] const Signature& last_signature() const noexcept { return last_signature_; }

  void record_error(const SignatureError& error) noexcept;
  std::optional<SignatureError> take_error() noexcept { return std::exchange(error_, {}); }

  /// Has `right` revoked when it is destroyed.
  void track(const std::shared_ptr<AccessRight>& right);

  void invalidate() noexcept;
  void destroy() noexcept;

 private:
  friend class MkeyChange;

  void check(const MkeySettings& settings) const;
  void check_regions(const Layout& layout) const;

  /// Null once it has been destroyed.
  const DomainKeys* keys_;
  MkeyOptions options_;
  std::shared_ptr<const MkeySettings> empty_settings_ = std::make_shared<const MkeySettings>();
  std::shared_ptr<const MkeySettings> settings_ = empty_settings_;
  List<MkeyChange, MkeyChange> changes_;
  Signature last_signature_;
  std::optional<SignatureError> error_;
  bool records_errors_ = false;
  std::vector<std::weak_ptr<AccessRight>> rights_;
};

}  // namespace verbline::detail
