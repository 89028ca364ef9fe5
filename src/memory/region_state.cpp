#include "memory/region_state.hpp"

#include <fcntl.h>
#include <sys/sysinfo.h>

#include <algorithm>

#include "base/errors.hpp"
#include "base/units.hpp"
#include "memory/permit.hpp"
#include "memory/region_index.hpp"

namespace verbline::detail {
namespace {

/// Nothing limits a memfd's size, so an absurd one would only end when the kernel kills something.
void check_plausible(std::size_t size) {
  struct sysinfo machine{};
  if (::sysinfo(&machine) != 0) {
    return;
  }
  const std::uint64_t total = (machine.totalram + machine.totalswap) * machine.mem_unit;
  if (size > total) {
    throw system_error(fmt::format("allocate {} bytes on a machine that has {}", size, total),
                       ENOMEM);
  }
}

}  // namespace

RegionState::RegionState(std::size_t size) {
  check_plausible(size);
  const std::size_t whole_pages = round_up(size, page_size());
  try {
    file_ = create_sealed_memfd("verbline-region", whole_pages);
  } catch (const Error&) {
    // Peers then reach it as they do registered memory.
    mapping_ = Mapping::anonymous(whole_pages);
  }
  if (file_) {
    reserve_pages(file_, whole_pages);
    file_.keep_on_fork();
    mapping_ = Mapping::shared(file_, 0, whole_pages, true, InChild::kept);
  }
  bytes_ = {mapping_.data(), size};
}

void RegionState::track(const std::shared_ptr<Permit>& permit) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(permits_origin_, Origin()).forked()) {
    permits_.clear();
  }
  if (permits_.size() == permits_.capacity()) {
    std::erase_if(permits_, [](const auto& each) { return each->is_settled(); });
    permits_.reserve(2 * permits_.size());
  }
  permits_.push_back(permit);
}

void RegionState::close() noexcept {
  if (index_ != nullptr) {
    std::exchange(index_, nullptr)->remove(*this);
  }
  if (!permits_origin_.forked()) {
    const std::lock_guard lock(mutex_);
    for (const auto& permit : permits_) {
      permit->revoke();
    }
  }
  // Peers that still map the file would keep its pages alive.
  if (file_ && !origin_.forked() && mapping_.size() != 0) {
    ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                static_cast<off_t>(mapping_.size()));
  }
  permits_.clear();
  mapping_ = Mapping();
  file_ = Fd();
}

}  // namespace verbline::detail
