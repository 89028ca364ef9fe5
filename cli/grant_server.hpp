#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <string_view>
#include <vector>
#include <verbline/verbline.hpp>

#include "commands.hpp"
#include "exposed_file.hpp"

namespace cli {

/// Owns the grant of `expose`, and serves its clients; see file_protocol.hpp.
class GrantServer {
 public:
  /// Called with the length of each complete transfer.
  using OnTransfer = std::function<void(std::uint64_t length)>;

  /// `file` must outlive the server.
  GrantServer(const vl::Context& context, const ExposeOptions& options, const ExposedFile& file);

  [[nodiscard]] vl::Descriptor descriptor() const { return grant_.descriptor(); }
  [[nodiscard]] std::string_view role() const noexcept { return role_; }

  /// Serves clients until enough of them have completed a transfer. The grant is then revoked, even
  /// if this throws.
  void serve(const OnTransfer& on_transfer);

  /// Sends `status` to the clients that have completed a transfer. A failure is ignored: even if a
  /// client has disconnected, its data is complete and should be saved.
  void send_status(std::string_view status);

  /// Tells every client that is still connected why `expose` has failed, and closes the
  /// connections.
  void send_failure(std::string_view reason);

  /// Closes the connections of the clients that have completed a transfer.
  void close_clients();

 private:
  struct Client {
    vl::Endpoint endpoint;
    vl::Permit turn;
    bool is_finished = false;
  };

  void run_until_ended();
  vl::Task<> end_on_failure(vl::Task<> task);
  vl::Task<> end_at_timeout();
  vl::Task<> accept_clients(vl::Scope& scope);
  vl::Task<> receive_notices();
  vl::Task<> serve_client(vl::PeerId id);
  vl::Task<> give_turn(Client& client);
  vl::Task<> answer_checks(Client& client);
  Client& client_of(vl::PeerId id);
  void take_notice(const vl::Notice& notice);
  [[nodiscard]] bool has_ended() const noexcept;

  const ExposedFile* file_;
  std::string_view role_;
  std::uint64_t wanted_;
  Seconds timeout_;
  vl::Region region_;
  vl::Worker worker_;
  vl::Grant grant_;
  /// One unit for each transfer that is still wanted.
  vl::Semaphore turns_;
  std::vector<vl::Permit> used_turns_;
  std::map<vl::PeerId, Client> clients_;
  OnTransfer on_transfer_;
  std::uint64_t finished_ = 0;
  bool timed_out_ = false;
  std::exception_ptr failure_;
};

}  // namespace cli
