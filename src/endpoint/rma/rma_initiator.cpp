#include "endpoint/rma/rma_initiator.hpp"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <variant>

#include "endpoint/connection.hpp"
#include "endpoint/rma/access_pieces.hpp"
#include "memory/atomic.hpp"

// Routes and completes the RMA requests that rma_fast_path.cpp passes on. Their frames are in
// rma_initiator_frames.cpp.

namespace verbline::detail {
namespace {

Access right_for(const AccessRequest& access) noexcept {
  if (access.kind == Request::Kind::atomic) {
    return Access::atomic;
  }
  return access.kind == Request::Kind::write ? Access::write : Access::read;
}

std::optional<Error> check_indices(const BatchIndices& indices, bool reads) {
  const BatchLists& lists = *indices.lists;
  if (reads && !lists.is_writable) {
    return Error(Errc::invalid_argument, "the batch was prepared from read-only buffers");
  }
  for (std::size_t index = 0; index < indices.count; ++index) {
    if (indices.buffers[index] >= lists.buffers.size()) {
      return make_error(Errc::invalid_argument, "the index {} is not in the batch of {} buffers",
                        indices.buffers[index], lists.buffers.size());
    }
    if (indices.offsets[index] >= lists.offsets.size()) {
      return make_error(Errc::invalid_argument, "the index {} is not in the batch of {} offsets",
                        indices.offsets[index], lists.offsets.size());
    }
  }
  return std::nullopt;
}

std::optional<Error> check_arguments(const AccessRequest& access) {
  if (access.kind == Request::Kind::atomic && !is_word_aligned(access.one.offset)) {
    return make_error(Errc::invalid_argument, "the offset {} is not a multiple of 8",
                      access.one.offset);
  }
  if (const std::size_t size = access.options.notice_data.size(); size > max_notice_data) {
    return make_error(Errc::invalid_argument, "the notice's data has {} bytes, and the most is {}",
                      size, max_notice_data);
  }
  const auto* indices = std::get_if<BatchIndices>(&access.many);
  return indices != nullptr ? check_indices(*indices, access.kind == Request::Kind::read)
                            : std::nullopt;
}

void measure(AccessRequest& access) noexcept {
  AccessProgress& progress = access.progress.emplace();
  for (std::size_t index = 0; index < piece_count(access); ++index) {
    const Piece piece = piece_at(access, index);
    progress.low = std::min(progress.low, piece.offset);
    progress.high = std::max(progress.high, end_of(piece.offset, piece.data.size()));
    progress.length += piece.data.size();
  }
  progress.notice_due = access.options.notify.has_value();
}

}  // namespace

/// A transfer on an asynchronous path. The destructor cancels the transfer.
class RmaInitiator::AsyncTransfer final : public RmaTransfer, public Recycled {
 public:
  AsyncTransfer(RmaInitiator& initiator, BulkPath& path, AccessRequest& access) noexcept
      : RmaTransfer(access), initiator_(&initiator), path_(&path) {}
  ~AsyncTransfer() override { path_->cancel(*this); }

  bool stop(Errc why) noexcept {
    stop_reason_ = stop_reason_.value_or(why);
    return path_->stop(*this);
  }

 private:
  void on_end(TransferResult result) override {
    if (stop_reason_) {
      initiator_->connection_->requests().cancel_now(*access_, *stop_reason_);
    } else {
      initiator_->on_transfer_ended(*access_, path_->access_path(), result);
    }
  }

  RmaInitiator* initiator_;
  BulkPath* path_;
  std::optional<Errc> stop_reason_;
};

void RmaInitiator::add(RemoteRegions& regions) {
  if (!connection_->has_ended()) {
    regions.id = imports_.insert(regions);
  }
  if (connection_->is_open()) {
    unsent_imports_.push_back(regions);
    connection_->want_to_send();
  }
}

void RmaInitiator::remove(RemoteRegions& regions) noexcept {
  regions.unlink();
  imports_.erase(regions.id);
}

void RmaInitiator::start(AccessRequest& access) {
  if (const std::optional<Error> error = check_arguments(access)) [[unlikely]] {
    connection_->requests().refuse(access, *error);
    return;
  }
  if (!access.import || &access.import->connection() != connection_) {
    connection_->requests().refuse(
        access,
        make_error(Errc::invalid_argument, "the remote memory was not imported by this endpoint"));
    return;
  }
  if (!connection_->requests().add(access)) {
    return;
  }
  measure(access);
  route(access);
  const std::size_t parts = 2;
  const std::size_t cost =
      bytes_per_operation + std::min(access.progress->length, parts * max_bulk_copy);
  if (direct_.first() == &access && connection_->loop().spend_copy_budget(cost)) {
    access.scheduler().charge(static_cast<int>(cost / bytes_per_operation));
    for (std::size_t part = 0; part < parts && direct_.first() == &access; ++part) {
      copy_first();
    }
  }
  if (!direct_.empty()) {
    connection_->want_to_work();
  }
}

void RmaInitiator::route(AccessRequest& access) {
  Import& import = *access.import;
  if (import.state() == Import::State::pending) {
    import.waiting.push_back(access);
    return;
  }
  import.review_lease();
  const AccessStatus status =
      import.state() == Import::State::refused
          ? AccessStatus::revoked
          : import.bounds().check(right_for(access), access.progress->low, access.progress->high);
  if (status != AccessStatus::allowed) {
    deny_locally(access, status);
  } else if (BulkPath* path = import.path_for(access); path == nullptr) {
    use_frames(access);
  } else if (path->is_synchronous()) {
    direct_.push_back(access);
  } else {
    access.progress->transfer = new AsyncTransfer(*this, *path, access);
    path->submit(*access.progress->transfer);
    connection_->want_to_send();
  }
}

bool RmaInitiator::work() {
  const bool any = !direct_.empty();
  if (any) {
    copy_first();
  }
  return any;
}

void RmaInitiator::copy_first() {
  AccessRequest& access = as_access(*direct_.first());
  Import& import = *access.import;
  switch (import.state() == Import::State::open ? import.copy_some(access)
                                                : TransferResult::revoked) {
    case TransferResult::moved:
      if (is_at_end(access, access.progress->issued)) {
        direct_.pop_front();
        on_data_moved(access, import.path());
      }
      break;
    case TransferResult::revoked:
      import.refuse();
      deny_locally(access, AccessStatus::revoked);
      break;
    case TransferResult::refused:
    case TransferResult::failed:
    case TransferResult::cut_short:
      direct_.pop_front();
      access.progress->issued = {};
      use_frames(access);
      break;
  }
}

void RmaInitiator::on_transfer_ended(AccessRequest& access, AccessPath path,
                                     TransferResult result) {
  withdraw(access);
  if (result == TransferResult::moved) {
    on_data_moved(access, path);
    return;
  }
  if (result == TransferResult::refused) {
    access.import->drop_bulk_path();
  }
  access.progress->issued = {};
  use_frames(access);
}

void RmaInitiator::use_frames(AccessRequest& access) {
  access.id = in_frames_.insert(access);
  framed_.push_back(access);
  connection_->want_to_send();
}

bool RmaInitiator::stop(AccessRequest& access, Errc why) noexcept {
  auto* transfer = static_cast<AsyncTransfer*>(access.progress->transfer);
  return transfer == nullptr || transfer->stop(why);
}

void RmaInitiator::withdraw(AccessRequest& access) {
  delete std::exchange(access.progress->transfer, nullptr);
  const bool is_abandoned = open_write_ == &access || access.progress->answers_due != 0;
  if (notices_.first() == &access) {
    // The next notice may be for a grant that has credit.
    connection_->want_to_send();
  }
  if (open_write_ == &access) {
    open_write_ = nullptr;
    connection_->control(frame(FrameType::put, 0, 0, flag::last));
    expect({.request_type = FrameType::put, .weight = 1});
  }
  if (is_abandoned) {
    confirmer_.note_abandoned();
  }
  if (access.id != 0) {
    in_frames_.erase(std::exchange(access.id, 0));
    if (framed_.first() == &access) {
      connection_->want_to_send();
    }
  }
}

void RmaInitiator::close() noexcept {
  usage_.close();
  imports_.for_each([](RemoteRegions& regions) {
    regions.refuse();
    if (Import* import = regions.import()) {
      import->refuse();
    }
  });
  leases_.reset();
  imports_ = {};
  in_frames_ = {};
  pending_.clear();
  trim();
}

void RmaInitiator::on_data_moved(AccessRequest& access, AccessPath path) {
  EndpointCounters& counts = connection_->stats().counts();
  if (access.kind == Request::Kind::atomic) {
    ++counts.atomics;
  } else {
    ++(access.kind == Request::Kind::write ? counts.writes : counts.reads);
    connection_->stats().count_moved(path, access.progress->length);
  }
  if (path != AccessPath::framed) {
    AccessCounters& usage = usage_.counts_of(*access.import);
    if (access.kind == Request::Kind::atomic) {
      ++usage.atomics;
    } else {
      (access.kind == Request::Kind::write ? usage.bytes_written : usage.bytes_read) +=
          access.progress->length;
    }
  }
  access.progress->has_moved = true;
  if (!access.progress->notice_due) {
    connection_->requests().finish(access);
  } else if (path == AccessPath::framed || !access.import->has_shared_keys() ||
             !notify_directly(access)) {
    if (!access.Hook<InQueue>::linked()) {
      notices_.push_back(access);
    }
    connection_->want_to_send();
  }
}

}  // namespace verbline::detail
