#include <array>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

#include "qp/side.hpp"

// The plain values: what compiles, and what things are called.

namespace verbline::test {
namespace {

/// Whether `WorkRequest::function` takes arguments of these types.
#define TAKES(function, ...)                                                          \
  []<class... Arguments>(std::type_identity<void(Arguments...)>) {                    \
    return requires(Arguments... arguments) { WorkRequest::function(arguments...); }; \
  }(std::type_identity<void(__VA_ARGS__)>())

using Key = std::uint32_t;
using Word = std::uint64_t;

// Each request compiles with all of its fields, and with none missing.
static_assert(TAKES(send, LocalBuffer) && !TAKES(send));
static_assert(TAKES(send_with_immediate, LocalBuffer, Key) &&
              !TAKES(send_with_immediate, LocalBuffer) &&
              !TAKES(send_with_immediate, LocalBuffer, RequestOptions));
static_assert(TAKES(send_with_invalidate, LocalBuffer, Key) &&
              !TAKES(send_with_invalidate, LocalBuffer));
static_assert(TAKES(write, LocalBuffer, RemoteAddress) && !TAKES(write, LocalBuffer) &&
              !TAKES(write, LocalBuffer, Word) && !TAKES(write, RemoteAddress, LocalBuffer));
static_assert(TAKES(write_with_immediate, LocalBuffer, RemoteAddress, Key) &&
              !TAKES(write_with_immediate, LocalBuffer, RemoteAddress) &&
              !TAKES(write_with_immediate, LocalBuffer, Key));
static_assert(TAKES(read, LocalBuffer, RemoteAddress) && !TAKES(read, LocalBuffer) &&
              !TAKES(read, RemoteAddress));
static_assert(TAKES(compare_swap, LocalBuffer, RemoteAddress, Word, Word) &&
              !TAKES(compare_swap, LocalBuffer, RemoteAddress, Word) &&
              !TAKES(compare_swap, RemoteAddress, Word, Word));
static_assert(TAKES(fetch_add, LocalBuffer, RemoteAddress, Word) &&
              !TAKES(fetch_add, LocalBuffer, RemoteAddress) &&
              !TAKES(fetch_add, BufferList, RemoteAddress, Word));
static_assert(TAKES(bind_window, Key, LocalBuffer, MemoryAccess) &&
              !TAKES(bind_window, Key, LocalBuffer) &&
              !TAKES(bind_window, LocalBuffer, MemoryAccess));
static_assert(TAKES(local_invalidate, Key) && !TAKES(local_invalidate));

// Nor is there a way round those functions, or a buffer or an address without its key.
static_assert(!std::is_default_constructible_v<WorkRequest>);
static_assert(!std::is_constructible_v<WorkRequest, detail::RequestFields>);
static_assert(!std::is_default_constructible_v<ReceiveWorkRequest>);
static_assert(!std::is_constructible_v<LocalBuffer, Word, Key>);
static_assert(!std::is_constructible_v<RemoteAddress, Word>);

// A list is not copied, so a temporary one is refused.
static_assert(std::is_convertible_v<std::vector<LocalBuffer>&, BufferList> &&
              std::is_convertible_v<std::span<const LocalBuffer>, BufferList> &&
              !std::is_convertible_v<std::vector<LocalBuffer>, BufferList> &&
              !std::is_convertible_v<std::array<LocalBuffer, 2>, BufferList>);

// What programs send to each other has no padding.
static_assert(std::has_unique_object_representations_v<RemoteAddress> &&
              std::has_unique_object_representations_v<QueuePairParameters>);
static_assert(RemoteAddress(1, 2) + 3 == RemoteAddress(4, 2) &&
              RemoteAddress(0, 2) != RemoteAddress());

static_assert(allows(all_rights, remote_rights) && !allows(remote_rights, all_rights) &&
              allows(MemoryAccess::none, MemoryAccess::none));

template <class T>
constexpr bool is_handle = std::is_nothrow_move_constructible_v<T> &&
                           std::is_move_assignable_v<T> && !std::is_copy_constructible_v<T>;
static_assert(is_handle<ProtectionDomain> && is_handle<MemoryRegion> && is_handle<MemoryWindow> &&
              is_handle<CompletionQueue> && is_handle<SharedReceiveQueue> && is_handle<QueuePair>);

/// The names of the values from zero to `last`, which must also print as such.
template <class Enum>
std::string names_up_to(Enum last) {
  std::string names;
  std::ostringstream printed;
  for (int value = 0; value <= static_cast<int>(last); ++value) {
    names.append(value == 0 ? "" : " ").append(to_string(static_cast<Enum>(value)));
    printed << (value == 0 ? "" : " ") << static_cast<Enum>(value);
  }
  EXPECT_EQ(printed.str(), names);
  return names;
}

TEST(Names, OfOpcodes) {
  EXPECT_EQ(
      names_up_to(Opcode::receive_write_with_immediate),
      "send send_with_immediate send_with_invalidate write write_with_immediate read "
      "compare_swap fetch_add bind_window local_invalidate configure_mkey copy raw_wqe receive "
      "receive_write_with_immediate");
}

TEST(Names, OfStatuses) {
  EXPECT_EQ(names_up_to(Status::rnr_retries_exceeded),
            "success local_length_error local_protection_error local_access_error flushed "
            "window_bind_error remote_invalid_request remote_access_error remote_operation_error "
            "retries_exceeded rnr_retries_exceeded");
}

TEST(Names, OfStatesAndEvents) {
  EXPECT_EQ(names_up_to(QueuePairState::error), "init ready_to_send error");
  EXPECT_EQ(names_up_to(AsyncEvent::Kind::disconnected),
            "access_error queue_pair_fatal last_receive_reached completion_overrun "
            "receive_limit_reached disconnected");
}

TEST(Names, OfCompletionsAndEventsGiveEveryField) {
  const Completion completion{.id = 7,
                              .opcode = Opcode::receive,
                              .length = 8,
                              .queue_pair = 0x10,
                              .immediate = 0x20,
                              .invalidated_key = 0x30};
  EXPECT_EQ(testing::PrintToString(completion),
            "receive 7 on queue pair 0x10: success, 8 bytes, immediate 0x20, invalidated 0x30");
  EXPECT_EQ(testing::PrintToString(AsyncEvent{AsyncEvent::Kind::disconnected, 0x10}),
            "disconnected on 0x10");
}

TEST(Statuses, AreErrorCodesOfTheirOwn) {
  EXPECT_FALSE(make_error_code(Status::success));
  std::set<std::string> texts;
  for (int value = 1; value <= static_cast<int>(Status::rnr_retries_exceeded); ++value) {
    const std::error_code code = static_cast<Status>(value);
    EXPECT_TRUE(code);
    EXPECT_EQ(code, static_cast<Status>(value));
    EXPECT_NE(code, static_cast<Errc>(value));
    EXPECT_TRUE(texts.insert(code.message()).second) << code.message();
  }
}

}  // namespace
}  // namespace verbline::test
