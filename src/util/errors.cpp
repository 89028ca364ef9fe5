#include "util/errors.hpp"

#include <array>
#include <cstddef>
#include <system_error>

namespace verbline {
namespace {

class Category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "verbline"; }

  [[nodiscard]] std::string message(int code) const override {
    switch (static_cast<Errc>(code)) {
      case Errc::cancelled:
        return "cancelled";
      case Errc::timed_out:
        return "timed out";
      case Errc::truncated:
        return "message truncated";
      case Errc::access_denied:
        return "access denied";
      case Errc::revoked:
        return "grant revoked";
      case Errc::peer_lost:
        return "peer lost";
      case Errc::closed:
        return "closed";
      case Errc::aborted:
        return "aborted by the peer";
      case Errc::rejected:
        return "connection rejected";
      case Errc::unreachable:
        return "peer unreachable";
      case Errc::bad_descriptor:
        return "bad descriptor";
      case Errc::version_mismatch:
        return "version mismatch";
      case Errc::protocol_error:
        return "protocol error";
      case Errc::invalid_argument:
        return "invalid argument";
      case Errc::unsupported:
        return "unsupported";
      case Errc::queue_full:
        return "queue full";
      case Errc::memory_fault:
        return "memory fault";
      case Errc::bad_signature:
        return "bad signature";
    }
    return "unknown error";
  }

  [[nodiscard]] std::error_condition default_error_condition(int code) const noexcept override {
    switch (static_cast<Errc>(code)) {
      case Errc::cancelled:
        return std::errc::operation_canceled;
      case Errc::timed_out:
        return std::errc::timed_out;
      case Errc::access_denied:
        return std::errc::permission_denied;
      case Errc::invalid_argument:
        return std::errc::invalid_argument;
      default:
        return {code, *this};
    }
  }
};

}  // namespace

const std::error_category& error_category() noexcept {
  // It is never destroyed, since other threads may use it while the process exits.
  alignas(Category) static std::array<std::byte, sizeof(Category)> storage;
  static const auto* const category = new (storage.data()) Category;
  return *category;
}

Error::Error(std::error_code code, const std::string& message, PeerId peer, std::uint64_t length)
    : std::system_error(code), message_(message), peer_(peer), length_(length) {}

namespace detail {

std::string errno_text(int number) { return std::generic_category().message(number); }

Error system_error(std::string_view doing, int number) {
  return {{number, std::generic_category()}, fmt::format("{}: {}", doing, errno_text(number))};
}

Error in_context(std::string_view context, const Error& cause, PeerId peer) {
  return {cause.code(), fmt::format("{}: {}", context, cause.what()),
          peer == PeerId::none ? cause.peer() : peer, cause.length()};
}

Error empty_handle(std::string_view operation, std::string_view handle) {
  return make_error(Errc::invalid_argument, "{}: the {} is empty, or was moved from", operation,
                    handle);
}

std::string printable(std::string_view text, std::size_t max_length) {
  std::string safe;
  for (const char character : text.substr(0, max_length)) {
    if (character >= ' ' && character <= '~') {
      safe += character;
    } else {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(character));
    }
  }
  return text.size() > max_length ? safe + "..." : safe;
}

}  // namespace detail
}  // namespace verbline
