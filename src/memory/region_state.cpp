#include "memory/region_state.hpp"

#include <fcntl.h>
#include <sys/sysinfo.h>

#include <algorithm>

#include "memory/access_right.hpp"
#include "memory/region_index.hpp"
#include "util/errors.hpp"
#include "util/units.hpp"

namespace verbline::detail {
namespace {

/// The kernel does not limit a memfd's size, so an absurd size would end in the OOM killer.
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
    // Without a memfd, peers access the memory as they access registered memory.
    mapping_ = Mapping::anonymous(whole_pages);
  }
  if (file_) {
    reserve_pages(file_, whole_pages);
    file_.keep_on_fork();
    mapping_ = Mapping::shared(file_, 0, whole_pages, true, InChild::kept);
  }
  bytes_ = {mapping_.data(), size};
}

Fd RegionState::open_read_only() const {
  const std::string path = fmt::format("/proc/self/fd/{}", file_.get());
  return Fd::open([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
}

void RegionState::track(const std::shared_ptr<AccessRight>& right) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(rights_generation_, ForkGeneration()).forked()) {
    rights_.clear();
  }
  if (rights_.size() == rights_.capacity()) {
    std::erase_if(rights_, [](const auto& each) { return each->is_settled(); });
    rights_.reserve(2 * rights_.size());
  }
  rights_.push_back(right);
}

void RegionState::close() noexcept {
  is_closed_.store(true);
  if (index_ != nullptr) {
    std::exchange(index_, nullptr)->remove(*this);
  }
  if (!rights_generation_.forked()) {
    const std::lock_guard lock(mutex_);
    for (const auto& right : rights_) {
      right->revoke();
    }
  }
  // Free the pages explicitly, because peers that still map the memfd would keep them allocated.
  if (file_ && !generation_.forked() && mapping_.size() != 0) {
    ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                static_cast<off_t>(mapping_.size()));
  }
  rights_.clear();
  mapping_ = Mapping();
  file_ = Fd();
}

}  // namespace verbline::detail
