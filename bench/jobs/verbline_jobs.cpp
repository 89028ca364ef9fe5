// The user jobs on Verbline: one task in a plain loop, with default settings. ucp_jobs.cpp has the
// same functions on UCP.

#include <verbline/verbline.hpp>

#include "job.hpp"

namespace vl = verbline;

namespace jobs {
namespace {

constexpr vl::Tag data_tag = 1;
constexpr vl::Tag done_tag = 2;

class Side {
 public:
  explicit Side(const Job& job) : job_(job), context_(options_for(job)), worker_(context_) {
    const bool uses_pages = job.kind == Kind::page_writes || job.kind == Kind::page_reads;
    out_.resize(uses_pages ? batch_pages * job.size : std::max(job.size, request_size));
    in_.resize(out_.size());
    if (uses_pages && !job.is_client) {
      pool_ = make_pool(job.size);
      region_ = context_.register_memory(pool_);
      grant_ = worker_.grant(region_, vl::Access::read | vl::Access::write);
    }
    const std::string address = job.exchange(worker_.address().token());
    const std::string grant = job.exchange(pool_.empty() ? "-" : grant_.descriptor().token());
    peer_ = worker_.run(job.is_client ? worker_.connect(vl::Descriptor::parse(address))
                                      : worker_.accept());
    if (uses_pages && job.is_client) {
      remote_ = peer_.import(vl::Descriptor::parse(grant));
    }
  }

  void run(Steps steps) {
    worker_.run(loop(steps));
    worker_.run(finish());
  }

  void close() { worker_.run(peer_.close()); }

 private:
  static vl::ContextOptions options_for(const Job& job) {
    return {.transports = job.transport == "tcp" ? vl::Transport::tcp : vl::Transport::shm};
  }

  vl::Task<> loop(Steps steps) {
    switch (job_.kind) {
      case Kind::round_trip:
        return job_.is_client ? ping(steps) : pong(steps);
      case Kind::stream:
        return job_.is_client ? produce(steps) : consume(steps);
      case Kind::requests:
        return job_.is_client ? ask(steps) : answer(steps);
      case Kind::page_writes:
        return job_.is_client ? write_pages(steps) : use_pages(steps);
      case Kind::page_reads:
        break;
    }
    return read_pages(job_.is_client ? steps : Steps());
  }

  /// The client's time ends when the server has finished too.
  vl::Task<> finish() {
    co_await peer_.tag_send(done_tag, vl::Bytes());
    co_await worker_.tag_recv(done_tag, vl::MutableBytes());
  }

  vl::Task<> ping(Steps steps) {
    const auto out = std::span(out_).first(job_.size);
    const auto in = std::span(in_).first(job_.size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      fill(out, step);
      co_await peer_.tag_send(data_tag, out);
      co_await worker_.tag_recv(data_tag, in);
      check(in, ~step);
    }
  }

  vl::Task<> pong(Steps steps) {
    const auto out = std::span(out_).first(job_.size);
    const auto in = std::span(in_).first(job_.size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      co_await worker_.tag_recv(data_tag, in);
      check(in, step);
      fill(out, ~step);
      co_await peer_.tag_send(data_tag, out);
    }
  }

  vl::Task<> produce(Steps steps) {
    const auto out = std::span(out_).first(job_.size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      fill(out, step);
      co_await peer_.tag_send(data_tag, out);
    }
  }

  vl::Task<> consume(Steps steps) {
    const auto in = std::span(in_).first(job_.size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      co_await worker_.tag_recv(data_tag, in);
      check(in, step);
    }
  }

  vl::Task<> ask(Steps steps) {
    const auto request = std::span(out_).first(request_size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      fill(request, step);
      co_await peer_.tag_send(data_tag, request);
      co_await worker_.tag_recv(data_tag, in_);
      check(std::span(in_).first(reply_size(step, job_.size)), ~step);
    }
  }

  vl::Task<> answer(Steps steps) {
    const auto request = std::span(in_).first(request_size);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      co_await worker_.tag_recv(data_tag, request);
      check(request, step);
      const auto reply = std::span(out_).first(reply_size(step, job_.size));
      fill(reply, ~step);
      co_await peer_.tag_send(data_tag, reply);
    }
  }

  /// The server reads each batch while the client fills and writes the next.
  vl::Task<> write_pages(Steps steps) {
    std::vector<vl::Piece> pieces(batch_pages);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      for (std::size_t page = 0; page < batch_pages; ++page) {
        const auto bytes = std::span(out_).subspan(page * job_.size, job_.size);
        fill(bytes, page_seed(step, page));
        pieces[page] = {page_offset(step, page, job_.size), bytes};
      }
      co_await peer_.write(remote_, pieces);
      co_await peer_.tag_send(data_tag, vl::Bytes());
      co_await worker_.tag_recv(data_tag, vl::MutableBytes());
    }
  }

  vl::Task<> use_pages(Steps steps) {
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      co_await worker_.tag_recv(data_tag, vl::MutableBytes());
      co_await peer_.tag_send(data_tag, vl::Bytes());
      for (std::size_t page = 0; page < batch_pages; ++page) {
        check(std::span(pool_).subspan(page_offset(step, page, job_.size), job_.size),
              page_seed(step, page));
      }
    }
  }

  vl::Task<> read_pages(Steps steps) {
    std::vector<vl::MutablePiece> pieces(batch_pages);
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      for (std::size_t page = 0; page < batch_pages; ++page) {
        pieces[page] = {page_offset(step, page, job_.size),
                        std::span(in_).subspan(page * job_.size, job_.size)};
      }
      co_await peer_.read(remote_, pieces);
      for (const vl::MutablePiece& piece : pieces) {
        check(piece.data, piece.offset);
      }
    }
  }

  Job job_;
  Buffer out_;
  Buffer in_;
  Buffer pool_;
  vl::Context context_;
  vl::Worker worker_;
  vl::Region region_;
  vl::Grant grant_;
  vl::Endpoint peer_;
  vl::RemoteMemory remote_;
};

}  // namespace

Clock::duration run_side(const Job& job) { return time_side<Side>(job); }

}  // namespace jobs
