#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "transport/link.hpp"
#include "transport/tcp/frame_reader.hpp"
#include "transport/tcp/frame_writer.hpp"
#include "transport/tcp/send_burst.hpp"
#include "util/os/fd.hpp"

namespace verbline::detail::tcp {

inline constexpr LinkTraits link_traits{.transport = Transport::tcp,
                                        .max_frame = max_frame,
                                        .max_reserve = max_frame,
                                        .eager_limit = max_frame,
                                        .buffered = true,
                                        .loses_unread = true,
                                        .poll_cost = 64};

/// A link that carries frames over a connected TCP socket, which `tune_socket` has configured.
class TcpLink final : public Link, Watch {
 public:
  /// The frames are encrypted with `tls`, unless it is null.
  TcpLink(Fd socket, std::unique_ptr<TlsSession> tls, std::chrono::milliseconds keep_alive);
  ~TcpLink() override;

  void attach(Loop& loop, FrameSink& sink) override;
  std::byte* reserve(std::size_t /*size*/) override { return writer_.reserve(); }
  void commit(FrameHeader header) override { writer_.commit(marked(header)); }
  bool gather(FrameHeader header, std::span<const Bytes> parts) override {
    return writer_.gather(marked(header), parts);
  }
  bool flush() override;
  std::size_t poll() override;
  Taken take(const FramePattern& pattern, MutableBytes buffer) noexcept override {
    return reader_.take(pattern, buffer);
  }
  bool prepare_to_park(bool wants_room) override;
  bool try_park(bool wants_room) override;
  [[nodiscard]] bool has_trimmable_memory() const noexcept override {
    return writer_.has_trimmable_memory() || reader_.has_trimmable_memory();
  }
  void trim() noexcept override {
    writer_.trim();
    reader_.trim();
    if (tls_ != nullptr) {
      tls_->trim();
    }
  }

 private:
  bool on_event(std::uint32_t events) override;
  void check_host();
  FrameHeader marked(FrameHeader header) noexcept {
    header.reserved = last_marks_ = burst_.marks();
    return header;
  }
  void acknowledge_burst();
  void send_filler();

  Fd socket_;
  std::unique_ptr<TlsSession> tls_;
  FrameWriter writer_{tls_.get()};
  FrameReader reader_{tls_.get()};
  SendBurst burst_;
  BurstReadPacer pacer_;
  std::uint16_t last_marks_ = 0;
  FrameSink* sink_ = nullptr;
  std::chrono::milliseconds keep_alive_;
  /// Checks that the peer's host is alive while data is unacknowledged, since TCP keep-alive probes
  /// only an idle connection.
  std::optional<MemberTimer<TcpLink, &TcpLink::check_host>> host_check_;
  /// Runs after a burst has been acknowledged. A proxy between the two sides passes no bare
  /// acknowledgement on, and may delay its own for 40 ms, so a filler frame follows.
  std::optional<MemberTimer<TcpLink, &TcpLink::send_filler>> filler_timer_;
  /// Whether the socket may have gained room since the last write.
  bool writable_ = true;
  bool hung_up_ = false;
  bool host_silent_ = false;
};

}  // namespace verbline::detail::tcp
