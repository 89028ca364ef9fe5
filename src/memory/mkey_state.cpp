#include "memory/mkey_state.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"

namespace verbline::detail {
namespace {

void merge_layout(const MkeyConfig& config, MkeySettings& settings) {
  if (!config.list.empty() && !config.interleaved.empty()) {
    throw Error(Errc::invalid_argument, "list and interleaved are both set, and it has one layout");
  }
  if (!config.interleaved.empty()) {
    settings.layout = Layout(config.interleaved, config.repeat_count);
  } else if (config.repeat_count != 1) {
    throw Error(Errc::invalid_argument, "repeat_count is set, and interleaved is empty");
  } else if (!config.list.empty()) {
    settings.layout = Layout(config.list);
  }
}

MkeySettings merged(MkeySettings settings, const MkeyConfig& config) {
  settings.access = config.access.value_or(settings.access);
  merge_layout(config, settings);
  if (config.signature || config.reset_signature) {
    settings.recipe.signature = config.signature;
  }
  if (config.crypto) {
    settings.recipe.cipher.emplace(*config.crypto);
  }
  return settings;
}

}  // namespace

MkeyChange::MkeyChange(std::shared_ptr<MkeyState> mkey, const MkeyConfig& config)
    : mkey_(std::move(mkey)), configures_(true) {
  const MkeyChange* earlier = mkey_->changes_.last();
  settings_ = std::make_shared<const MkeySettings>(
      merged(earlier != nullptr ? earlier->settings() : *mkey_->settings_, config));
  mkey_->check(*settings_, !config.list.empty() || !config.interleaved.empty());
  mkey_->changes_.push_back(*this);
}

MkeyChange::MkeyChange(std::shared_ptr<MkeyState> mkey)
    : mkey_(std::move(mkey)), settings_(mkey_->blank_), configures_(false) {
  mkey_->changes_.push_back(*this);
}

bool MkeyChange::apply() noexcept {
  unlink();
  if (mkey_->keys_ == nullptr) {
    return false;
  }
  mkey_->settings_ = settings_;
  mkey_->last_signature_ = settings_->recipe.signature.value_or(mkey_->last_signature_);
  mkey_->records_errors_ |= configures_;
  return true;
}

MkeyState::MkeyState(const DomainKeys& keys, const MkeyOptions& options)
    : keys_(&keys), options_(options) {}

void MkeyState::check(const MkeySettings& settings, bool has_new_layout) const {
  using enum MemoryAccess;
  if (!allows(local_write | remote_write | remote_read | remote_atomic, settings.access)) {
    throw make_error(Errc::invalid_argument, "access is {:#x}, which is not an mkey's rights",
                     static_cast<unsigned>(settings.access));
  }
  const Recipe& recipe = settings.recipe;
  if ((recipe.signature && !options_.signature) || (recipe.cipher && !options_.crypto)) {
    throw make_error(Errc::invalid_argument, "{0} is set, and the mkey's options lack {0}",
                     recipe.cipher && !options_.crypto ? "crypto" : "signature");
  }
  recipe.check();
  const Layout& layout = settings.layout;
  if (layout.entries().size() > options_.max_entries) {
    throw make_error(Errc::invalid_argument, "{} has {} entries, and the mkey's max_entries is {}",
                     layout.name(), layout.entries().size(), options_.max_entries);
  }
  if (!recipe.is_plain() && layout.size() > UINT32_MAX) {
    throw make_error(Errc::invalid_argument,
                     "{} covers {} bytes, and with a signature or crypto must be under 4 GiB",
                     layout.name(), layout.size());
  }
  for (std::size_t index = 0; has_new_layout && index < layout.entries().size(); ++index) {
    if (!keys_->reach(layout.reach_of(layout.entries()[index]), none)) {
      throw make_error(Errc::invalid_argument,
                       "{}[{}] does not lie within a region of the mkey's domain", layout.name(),
                       index);
    }
  }
}

Obstacle MkeyState::locate(Way way, Span wire, MemoryAccess wanted, Extent& extent) const noexcept {
  const Layout& layout = settings_->layout;
  if (layout.size() == 0) {
    return Obstacle::unusable;
  }
  if (!allows(settings_->access, wanted)) {
    return Obstacle::no_right;
  }
  if (end_of(wire.offset, wire.length) > settings_->wire_size()) {
    return Obstacle::out_of_bounds;
  }
  if (options_.crypto && !settings_->recipe.cipher) {
    return Obstacle::no_key;
  }
  if (const Obstacle obstacle = settings_->recipe.locate(wire, extent);
      obstacle != Obstacle::none) {
    return obstacle;
  }
  // One round visits every entry that it touches.
  Layout::Cursor cursor(layout, extent.memory.offset);
  std::uint64_t left = extent.memory.length;
  for (std::size_t count = 0; left != 0 && count < layout.entries().size(); ++count) {
    if (!reach(layout.reach_of(cursor.entry()), way)) {
      return Obstacle::unusable;
    }
    const std::uint64_t step = std::min(left, cursor.run().length);
    cursor.advance(step);
    left -= step;
  }
  return Obstacle::none;
}

Reach MkeyState::word_at(std::uint64_t offset) const noexcept {
  constexpr std::uint64_t size = sizeof(std::uint64_t);
  Extent extent;
  if (!settings_->recipe.is_plain() ||
      locate(Way::to_memory, {offset, size}, MemoryAccess::remote_atomic, extent) !=
          Obstacle::none) {
    return {};
  }
  Layout::Run run = Layout::Cursor(settings_->layout, offset).run();
  return std::exchange(run.length, size) >= size ? reach(run, Way::to_memory) : Reach();
}

void MkeyState::note(const SignatureError& error) noexcept {
  if (std::exchange(records_errors_, false) && !error_) {
    error_ = error;
  }
}

void MkeyState::track(const std::shared_ptr<Permit>& permit) {
  if (permits_.size() == permits_.capacity()) {
    std::erase_if(permits_, [](const auto& each) { return each.expired(); });
    permits_.reserve(2 * permits_.size());
  }
  permits_.push_back(permit);
}

void MkeyState::invalidate() noexcept { settings_ = blank_; }

void MkeyState::destroy() noexcept {
  invalidate();
  keys_ = nullptr;
  for (const auto& each : std::exchange(permits_, {})) {
    if (const std::shared_ptr<Permit> permit = each.lock()) {
      permit->revoke(Patience::moment);
    }
  }
}

}  // namespace verbline::detail
