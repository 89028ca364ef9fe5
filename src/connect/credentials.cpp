#include "connect/credentials.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "net/tls_session.hpp"
#include "runtime/blocking_call.hpp"
#include "util/errors.hpp"
#include "util/os/fork_gate.hpp"

namespace verbline::detail {
namespace {

constexpr std::string_view identity_prefix = "verbline";
constexpr std::array<std::string_view, 6> credential_names{"listener",   "worker", "grant",
                                                           "queue-pair", "raw",    "device"};

/// Removes the text up to the next colon, and the colon, from `text`.
std::string_view take_field(std::string_view& text) noexcept {
  const std::string_view field = text.substr(0, text.find(':'));
  text.remove_prefix(std::min(text.size(), field.size() + 1));
  return field;
}

template <class Number>
bool read_number(std::string_view text, int base, Number& number) noexcept {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && end == text.end();
}

/// The most recent keys that this process has stretched.
class StretchedKeys {
 public:
  std::optional<Digest> find(const Digest& hash) {
    const NoFork no_fork(NoFork::During::resource_change);
    const std::lock_guard lock(mutex_);
    const auto* found = std::ranges::find(entries_, hash, &Entry::hash);
    return found != entries_.end() ? std::optional(found->psk) : std::nullopt;
  }

  void add(const Digest& hash, const Digest& psk) {
    const NoFork no_fork(NoFork::During::resource_change);
    const std::lock_guard lock(mutex_);
    entries_[added_++ % entries_.size()] = {hash, psk};
  }

 private:
  struct Entry {
    Digest hash{};
    Digest psk{};
  };

  std::mutex mutex_;
  std::array<Entry, 64> entries_{};
  std::size_t added_ = 0;
};

constinit StretchedKeys stretched_keys;

/// Threads that need one key at the same time stretch it once, and use its memory once.
constinit std::mutex stretching_mutex;

std::optional<Digest> known_psk(std::string_view key) {
  const Digest hash = sha256(bytes_of(key));
  return key.empty() ? hash : stretched_keys.find(hash);
}

}  // namespace

Error version_mismatch(std::uint16_t peers) {
  return make_error(
      Errc::version_mismatch,
      "the peer speaks wire version {}, and this side {}; both need the same release of Verbline",
      peers, wire_version);
}

Identity Identity::parse(std::string_view text) {
  std::string_view rest = text;
  const std::string_view first = take_field(rest);
  std::uint16_t version = 0;
  const bool has_version = first.starts_with(identity_prefix) &&
                           read_number(first.substr(identity_prefix.size()), 10, version);
  if (has_version && version != wire_version) {
    throw version_mismatch(version);
  }
  const auto* name = std::ranges::find(credential_names, take_field(rest));
  Identity identity{.credential = static_cast<Credential>(name - credential_names.begin())};
  if (!has_version || name == credential_names.end() ||
      !read_number(take_field(rest), 16, identity.worker_id) ||
      !read_number(rest, 16, identity.object_id)) {
    throw make_error(Errc::protocol_error, "the peer is not Verbline: it asked for the key '{}'",
                     printable(text, 80));
  }
  return identity;
}

std::string to_string(const Identity& identity) {
  return fmt::format("{}{}:{}:{:x}:{:x}", identity_prefix, wire_version,
                     credential_names[static_cast<std::size_t>(identity.credential)],
                     identity.worker_id, identity.object_id);
}

Digest listener_psk_now(std::string_view key) {
  if (const std::optional<Digest> psk = known_psk(key)) {
    return *psk;
  }
  const NoFork no_fork(NoFork::During::resource_change);
  const std::lock_guard lock(stretching_mutex);
  if (const std::optional<Digest> psk = known_psk(key)) {
    return *psk;
  }
  // A client uses the key in its first message, so the salt cannot come from the listener.
  const Digest psk = stretch_password(key, "verbline listener");
  stretched_keys.add(sha256(bytes_of(key)), psk);
  return psk;
}

Task<Digest> listener_psk(std::string key) {
  const auto psk = std::make_shared<std::optional<Digest>>(known_psk(key));
  if (!*psk) {
    Task<> call = run_blocking("verbline-key", [key, psk] { *psk = listener_psk_now(key); });
    co_await std::move(call);
  }
  co_return **psk;
}

}  // namespace verbline::detail
