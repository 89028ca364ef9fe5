#include "transport/shm/provider.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <utility>

#include "transport/shm/shm_link.hpp"
#include "util/os/barrier.hpp"
#include "util/os/rseq.hpp"
#include "util/os/valgrind.hpp"
#include "util/text.hpp"

namespace verbline::detail::shm {
namespace {

/// The client creates the segment, and its offer is the segment's memfd.
class PendingShmLink final : public PendingLink {
 public:
  PendingShmLink(const LinkParams& params, bool direct) : socket_(params.socket), direct_(direct) {
    if (params.role == LinkParams::Role::client) {
      link_ = std::make_unique<ShmLink>(Segment::create(segment_file_), *socket_, direct_);
    }
  }

  LinkOffer offer() override { return {.file = std::move(segment_file_)}; }

  void connect(LinkOffer& peer) override {
    if (link_ != nullptr) {
      return;
    }
    // The kernel drops a passed file descriptor if this process has run out of fds.
    if (!peer.file) {
      throw system_error("receiving the segment", EMFILE);
    }
    link_ = std::make_unique<ShmLink>(Segment::open(peer.file), *socket_, direct_);
  }

  EstablishedLink finish(Fd socket) override {
    EstablishedLink established;
    established.reason = "both sides are on one host" + link_->open(std::move(socket));
    established.process = link_->process();
    established.link = std::move(link_);
    return established;
  }

 private:
  const Fd* socket_;
  bool direct_;
  Fd segment_file_;
  std::unique_ptr<ShmLink> link_;
};

// Each probe returns why its feature is unavailable, or an empty string if it is available.

std::string probe_memfd() {
  try {
    create_sealed_memfd("verbline-probe", 0);
    return {};
  } catch (const Error& error) {
    // A shortage of fds or memory may be over by the time that a connection is made.
    const bool is_transient = error.code() == std::errc::too_many_files_open ||
                              error.code() == std::errc::too_many_files_open_in_system ||
                              error.code() == std::errc::not_enough_memory;
    return is_transient ? "" : error.what();
  }
}

std::string probe_pidfd() {
  return Process::open(::getpid()) != nullptr ? "" : "pidfd_open: " + errno_text();
}

std::string probe_direct_access() {
  if (is_under_memcheck()) {
    return "Valgrind's memcheck would not see what a peer writes";
  }
  const auto self = Process::open(::getpid());
  if (self == nullptr) {
    return probe_pidfd();
  }
  return self->is_observable() ? "" : "/proc does not show this process's threads";
}

std::string probe_kernel_copy() {
  const int source = 1;
  int copy = 0;
  const iovec to = local_range(bytes_of(copy));
  const iovec from = local_range(bytes_of(source));
  if (::process_vm_readv(::getpid(), &to, 1, &from, 1, 0) < 0) {
    return "process_vm_readv: " + errno_text();
  }
  const std::string scope = read_small_file("/proc/sys/kernel/yama/ptrace_scope");
  const char level = scope.empty() ? '0' : scope[0];
  if (level >= '3' || (level != '0' && ::geteuid() != 0)) {
    return fmt::format("Yama's ptrace_scope is {}, so such copies go through the ring", level);
  }
  return {};
}

class ShmProvider final : public Provider {
 public:
  explicit ShmProvider(bool direct) : direct_(direct) {}

  [[nodiscard]] SocketKind socket_kind() const noexcept override { return SocketKind::local; }
  [[nodiscard]] std::string unavailable_reason() const override { return unavailable_reason_; }

  [[nodiscard]] std::string summary() const override {
    return "rings in shared memory, within one network namespace";
  }

  void describe(ContextInfo& info, bool is_enabled) const override {
    std::string no_direct = "it needs shm";
    if (is_enabled) {
      no_direct = direct_ ? probe_direct_access() : "the settings turn direct access off";
    }
    info.features.insert(
        info.features.end(),
        {feature("mapped copies", "a same-user peer maps allocated memory, and copies by itself",
                 no_direct.empty() && !prepare_rseq()
                     ? "this process has no restartable sequences (rseq)"
                     : no_direct),
         feature("kernel copies",
                 "large messages and registered memory take one copy, by the kernel",
                 no_direct.empty() ? probe_kernel_copy() : no_direct),
         feature("fence-free sends",
                 "a worker that goes to sleep pays for the fence, with membarrier",
                 register_for_membarrier() ? "" : "membarrier: " + errno_text()),
         feature("process watch", "a peer's death is seen even while its child holds the socket",
                 probe_pidfd())});
    info.thresholds.insert(
        info.thresholds.end(),
        {{"shm inline", inline_limit, "a message up to this size takes one cache line"},
         {"shm eager", link_traits.eager_limit, "a longer message waits for its receive"}});
  }

  [[nodiscard]] std::unique_ptr<PendingLink> prepare(const LinkParams& params) const override {
    return std::make_unique<PendingShmLink>(params, direct_);
  }

 private:
  bool direct_;
  std::string unavailable_reason_ = probe_memfd();
};

}  // namespace

std::unique_ptr<Provider> make_provider(const ProviderParams& params) {
  return std::make_unique<ShmProvider>(params.direct);
}

}  // namespace verbline::detail::shm
