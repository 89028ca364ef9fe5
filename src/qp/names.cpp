#include <fmt/format.h>

#include <array>
#include <ostream>
#include <string>
#include <verbline/queue_pair.hpp>
#include <verbline/work_request.hpp>

namespace verbline {
namespace {

template <class Enum, class... Names>
std::string_view name_at(Enum value, Names... names) noexcept {
  const std::array<std::string_view, sizeof...(Names)> all{names...};
  const auto index = static_cast<std::size_t>(value);
  return index < all.size() ? all[index] : "unknown";
}

class StatusCategory final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "verbline completion"; }
  [[nodiscard]] std::string message(int code) const override {
    return std::string(to_string(static_cast<Status>(code)));
  }
};

}  // namespace

std::string_view to_string(Opcode opcode) noexcept {
  return name_at(opcode, "send", "send_with_immediate", "send_with_invalidate", "write",
                 "write_with_immediate", "read", "compare_swap", "fetch_add", "bind_window",
                 "local_invalidate", "configure_mkey", "copy", "raw_wqe", "receive",
                 "receive_write_with_immediate", "atomic_write");
}

std::string_view to_string(Status status) noexcept {
  return name_at(status, "success", "local_length_error", "local_protection_error",
                 "local_access_error", "flushed", "window_bind_error", "remote_invalid_request",
                 "remote_access_error", "remote_operation_error", "retries_exceeded",
                 "rnr_retries_exceeded", "local_operation_error", "device_error");
}

std::string_view to_string(AsyncEvent::Kind kind) noexcept {
  return name_at(kind, "access_error", "queue_pair_fatal", "last_receive_reached",
                 "completion_overrun", "receive_limit_reached", "disconnected",
                 "send_queue_drained");
}

std::string_view to_string(QueuePairState state) noexcept {
  return name_at(state, "init", "ready_to_send", "error", "send_queue_drained");
}

std::ostream& operator<<(std::ostream& out, Opcode opcode) { return out << to_string(opcode); }
std::ostream& operator<<(std::ostream& out, Status status) { return out << to_string(status); }
std::ostream& operator<<(std::ostream& out, AsyncEvent::Kind kind) {
  return out << to_string(kind);
}
std::ostream& operator<<(std::ostream& out, QueuePairState state) {
  return out << to_string(state);
}

std::ostream& operator<<(std::ostream& out, const Completion& completion) {
  out << fmt::format("{} {} on queue pair {:#x}: {}, {} bytes", to_string(completion.opcode),
                     completion.id, completion.queue_pair, to_string(completion.status),
                     completion.length);
  if (completion.immediate) {
    out << fmt::format(", immediate {:#x}", *completion.immediate);
  }
  if (completion.invalidated_key) {
    out << fmt::format(", invalidated {:#x}", *completion.invalidated_key);
  }
  return out;
}

std::ostream& operator<<(std::ostream& out, const AsyncEvent& event) {
  return out << fmt::format("{} on {:#x}", to_string(event.kind), event.source);
}

std::error_code make_error_code(Status status) noexcept {
  // It is never destroyed, since other threads may use it while the process exits.
  alignas(StatusCategory) static std::array<std::byte, sizeof(StatusCategory)> storage;
  static const auto* const category = new (storage.data()) StatusCategory;
  return {static_cast<int>(status), *category};
}

}  // namespace verbline
