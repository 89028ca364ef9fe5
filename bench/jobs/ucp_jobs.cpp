// The user jobs on UCP, as twins of those in verbline_jobs.cpp. `UCX_TLS` chooses the transport.

#include <poll.h>
#include <sys/socket.h>
#include <ucp/api/ucp.h>

#include <algorithm>
#include <stdexcept>

#include "job.hpp"

namespace jobs {
namespace {

constexpr ucp_tag_t data_tag = 1;
constexpr ucp_tag_t done_tag = 2;
constexpr ucp_request_param_t defaults{};

void require(ucs_status_t status) {
  if (status != UCS_OK) {
    throw std::runtime_error(ucs_status_string(status));
  }
}

/// It frees nothing, because the process ends with it.
class Side {
 public:
  explicit Side(const Job& job) : job_(job) {
    const bool uses_pages = job.kind == Kind::page_writes || job.kind == Kind::page_reads;
    out_.resize(uses_pages ? batch_pages * job.size : std::max(job.size, request_size));
    in_.resize(out_.size());
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = uses_pages ? UCP_FEATURE_TAG | UCP_FEATURE_RMA : UCP_FEATURE_TAG;
    require(ucp_init(&features, nullptr, &context_));
    const ucp_worker_params_t single_threaded{};
    require(ucp_worker_create(context_, &single_threaded, &worker_));
    connect();
    if (uses_pages) {
      job.is_client ? import_pool() : export_pool();
    }
  }

  void run(Steps steps) {
    loop(steps);
    send(done_tag, {});
    receive(done_tag, {});
  }

  /// Serves the peer until the peer has finished too.
  void close() {
    static_cast<void>(::shutdown(job_.socket, SHUT_WR));
    for (pollfd peer{.fd = job_.socket, .events = POLLIN, .revents = 0};
         ::poll(&peer, 1, 0) == 0;) {
      ucp_worker_progress(worker_);
    }
  }

 private:
  void connect() {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    require(ucp_worker_get_address(worker_, &address, &size));
    const std::string peer = job_.exchange({reinterpret_cast<const char*>(address), size});
    ucp_ep_params_t endpoint{};
    endpoint.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    endpoint.address = reinterpret_cast<const ucp_address_t*>(peer.data());
    require(ucp_ep_create(worker_, &endpoint, &peer_));
  }

  void export_pool() {
    pool_ = make_pool(job_.size);
    ucp_mem_map_params_t range{};
    range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    range.address = pool_.data();
    range.length = pool_.size();
    ucp_mem_h memory = nullptr;
    require(ucp_mem_map(context_, &range, &memory));
    void* key = nullptr;
    std::size_t size = 0;
    require(ucp_rkey_pack(context_, memory, &key, &size));
    static_cast<void>(job_.exchange({static_cast<const char*>(key), size}));
    static_cast<void>(
        job_.exchange(std::to_string(reinterpret_cast<std::uintptr_t>(pool_.data()))));
  }

  void import_pool() {
    require(ucp_ep_rkey_unpack(peer_, job_.exchange("-").data(), &key_));
    pool_address_ = std::stoull(job_.exchange("-"));
  }

  void wait(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) {
      require(UCS_PTR_STATUS(request));
      return;
    }
    ucs_status_t status = UCS_INPROGRESS;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
      ucp_worker_progress(worker_);
    }
    ucp_request_free(request);
    require(status);
  }

  void send(ucp_tag_t tag, std::span<const std::byte> data) {
    wait(ucp_tag_send_nbx(peer_, data.data(), data.size(), tag, &defaults));
  }

  void receive(ucp_tag_t tag, std::span<std::byte> buffer) {
    wait(ucp_tag_recv_nbx(worker_, buffer.data(), buffer.size(), tag, ~ucp_tag_t{0}, &defaults));
  }

  void loop(Steps steps) {
    switch (job_.kind) {
      case Kind::round_trip:
        job_.is_client ? ping(steps) : pong(steps);
        break;
      case Kind::stream:
        job_.is_client ? produce(steps) : consume(steps);
        break;
      case Kind::requests:
        job_.is_client ? ask(steps) : answer(steps);
        break;
      case Kind::page_writes:
        job_.is_client ? write_pages(steps) : use_pages(steps);
        break;
      case Kind::page_reads:
        read_pages(job_.is_client ? steps : Steps());
        break;
    }
  }

  void ping(Steps steps) {
    const auto out = std::span(out_).first(job_.size);
    const auto in = std::span(in_).first(job_.size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      fill(out, step);
      send(data_tag, out);
      receive(data_tag, in);
      check(in, ~step);
    }
  }

  void pong(Steps steps) {
    const auto out = std::span(out_).first(job_.size);
    const auto in = std::span(in_).first(job_.size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      receive(data_tag, in);
      check(in, step);
      fill(out, ~step);
      send(data_tag, out);
    }
  }

  void produce(Steps steps) {
    const auto out = std::span(out_).first(job_.size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      fill(out, step);
      send(data_tag, out);
    }
  }

  void consume(Steps steps) {
    const auto in = std::span(in_).first(job_.size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      receive(data_tag, in);
      check(in, step);
    }
  }

  void ask(Steps steps) {
    const auto request = std::span(out_).first(request_size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      fill(request, step);
      send(data_tag, request);
      receive(data_tag, in_);
      check(std::span(in_).first(reply_size(step, job_.size)), ~step);
    }
  }

  void answer(Steps steps) {
    const auto request = std::span(in_).first(request_size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      receive(data_tag, request);
      check(request, step);
      const auto reply = std::span(out_).first(reply_size(step, job_.size));
      fill(reply, ~step);
      send(data_tag, reply);
    }
  }

  void write_pages(Steps steps) {
    std::vector<ucs_status_ptr_t> requests(batch_pages);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      for (std::size_t page = 0; page < batch_pages; ++page) {
        fill(std::span(out_).subspan(page * job_.size, job_.size), page_seed(step, page));
      }
      for (std::size_t page = 0; page < batch_pages; ++page) {
        requests[page] =
            ucp_put_nbx(peer_, out_.data() + (page * job_.size), job_.size,
                        pool_address_ + page_offset(step, page, job_.size), key_, &defaults);
      }
      std::ranges::for_each(requests, [this](ucs_status_ptr_t request) { wait(request); });
      wait(ucp_ep_flush_nbx(peer_, &defaults));
      send(data_tag, {});
      receive(data_tag, {});
    }
  }

  void use_pages(Steps steps) {
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      receive(data_tag, {});
      send(data_tag, {});
      for (std::size_t page = 0; page < batch_pages; ++page) {
        check(std::span(pool_).subspan(page_offset(step, page, job_.size), job_.size),
              page_seed(step, page));
      }
    }
  }

  void read_pages(Steps steps) {
    std::vector<ucs_status_ptr_t> requests(batch_pages);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      for (std::size_t page = 0; page < batch_pages; ++page) {
        requests[page] =
            ucp_get_nbx(peer_, in_.data() + (page * job_.size), job_.size,
                        pool_address_ + page_offset(step, page, job_.size), key_, &defaults);
      }
      std::ranges::for_each(requests, [this](ucs_status_ptr_t request) { wait(request); });
      for (std::size_t page = 0; page < batch_pages; ++page) {
        check(std::span(in_).subspan(page * job_.size, job_.size),
              page_offset(step, page, job_.size));
      }
    }
  }

  Job job_;
  Buffer out_;
  Buffer in_;
  Buffer pool_;
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h peer_ = nullptr;
  ucp_rkey_h key_ = nullptr;
  std::uint64_t pool_address_ = 0;
};

}  // namespace

Clock::duration run_side(const Job& job) { return time_side<Side>(job); }

}  // namespace jobs
