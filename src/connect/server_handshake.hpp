#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>
#include <verbline/task.hpp>

#include "connect/handshake.hpp"
#include "connect/handshake_socket.hpp"

namespace verbline::detail {

/// What a caller must prove, and what it may then do.
struct AuthPolicy {
  Digest key{};
  bool may_send = true;
};

/// Gives the terms for a caller, or throws the refusal that the caller is to hear.
using AuthPolicyFor = std::function<AuthPolicy(const Hello&)>;

/// The answering side of a handshake. It has two halves, so that a program can decide in between.
class ServerHandshake : NonMovable {
 public:
  ServerHandshake(Loop& loop, LocalInfo local_info, Fd socket, Transport kind);

  /// Rejects a caller that is still waiting for its ruling.
  ~ServerHandshake();

  [[nodiscard]] const HandshakeSocket& handshake_socket() const noexcept { return socket_; }
  [[nodiscard]] const IpAddress& remote_address() const noexcept { return remote_; }

  [[nodiscard]] const Hello& hello() const noexcept { return hello_; }

  /// The first half. If the caller proves nothing it is refused, and this fails.
  Task<> authenticate(const AuthPolicyFor& policy_for);

  /// Begins the second half, and waits for the caller's choice. Nothing is offered to it yet, and
  /// for a caller that needs no link, `admit` then has nothing left to wait for.
  Task<> invite();

  /// The second half, or the other way to end.
  Task<HandshakeResult> admit(std::vector<std::byte> offer = {});
  void refuse(Errc code, std::string_view reason) noexcept;

 private:
  Task<> recv_proof(const AuthPolicyFor& policy_for);
  Task<> recv_request();
  Task<HandshakeResult> agree(const std::vector<std::byte>& offer);
  Fd open_side_door(AuthReply& auth_reply);
  Fd take_side_socket(Fd& segment_file) const;

  Ref<Loop> loop_;
  LocalInfo local_info_;
  HandshakeSocket socket_;
  IpAddress remote_;
  Hello hello_;
  Proofs proofs_;
  Fd side_door_;
  TransportRequest choice_;
  bool has_chosen_ = false;
  bool may_send_ = false;
  bool auth_reply_due_ = false;
  /// Why shm is out, once that is known.
  std::string unavailable_reason_;
  ForkGeneration generation_;
};

}  // namespace verbline::detail
