#pragma once

#include <array>
#include <cstdint>
#include <verbline/work_request.hpp>

// The opcodes in the groups that the rules speak of, and one way to make a request of any.

namespace verbline::test {

inline constexpr std::array sends{Opcode::send, Opcode::send_with_immediate,
                                  Opcode::send_with_invalidate};
inline constexpr std::array atomics{Opcode::compare_swap, Opcode::fetch_add};
/// Those that bring bytes back.
inline constexpr std::array fetches{Opcode::read, Opcode::compare_swap, Opcode::fetch_add};
/// Those that carry bytes to the peer.
inline constexpr std::array carriers{Opcode::send, Opcode::send_with_immediate,
                                     Opcode::send_with_invalidate, Opcode::write,
                                     Opcode::write_with_immediate};
/// Those that consume a receive.
inline constexpr std::array messages{Opcode::send, Opcode::send_with_immediate,
                                     Opcode::send_with_invalidate, Opcode::write_with_immediate};
/// Those that have a remote address.
inline constexpr std::array accesses{Opcode::write, Opcode::write_with_immediate, Opcode::read,
                                     Opcode::compare_swap, Opcode::fetch_add};
/// Those that move any number of bytes.
inline constexpr std::array transfers{
    Opcode::send,  Opcode::send_with_immediate,  Opcode::send_with_invalidate,
    Opcode::write, Opcode::write_with_immediate, Opcode::read};
/// Those that reach the peer.
inline constexpr std::array remote_opcodes{Opcode::send,
                                           Opcode::send_with_immediate,
                                           Opcode::send_with_invalidate,
                                           Opcode::write,
                                           Opcode::write_with_immediate,
                                           Opcode::read,
                                           Opcode::compare_swap,
                                           Opcode::fetch_add};
inline constexpr std::array all_opcodes{Opcode::send,
                                        Opcode::send_with_immediate,
                                        Opcode::send_with_invalidate,
                                        Opcode::write,
                                        Opcode::write_with_immediate,
                                        Opcode::read,
                                        Opcode::compare_swap,
                                        Opcode::fetch_add,
                                        Opcode::bind_window,
                                        Opcode::local_invalidate};

bool is_send(Opcode opcode);
bool is_atomic(Opcode opcode);
bool is_fetch(Opcode opcode);
bool is_message(Opcode opcode);

/// The remote right that one of the `accesses` needs.
MemoryAccess right_for(Opcode opcode);

inline constexpr std::uint32_t usual_immediate = 0x0102'0304;

/// Atomics change a blank word, and the two opcodes for windows take their key from `remote`.
WorkRequest make_request(Opcode opcode, BufferList local, RemoteAddress remote,
                         RequestOptions options = {});

/// The completion of the receive that one of the `messages` consumes.
Completion arrival_of(const WorkRequest& request, std::uint64_t id, std::uint32_t queue_pair);

/// The completion of a request that succeeds.
Completion success_of(const WorkRequest& request, std::uint32_t queue_pair);

}  // namespace verbline::test
