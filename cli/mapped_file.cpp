#include "mapped_file.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace cli {

std::optional<MappedFile> MappedFile::map(const util::Fd& file, std::uint64_t offset,
                                          std::uint64_t size, bool writable) {
  const std::uint64_t lead = offset % util::page_size();
  MappedFile mapped;
  mapped.fd_ = file.get();
  mapped.first_page_ = offset - lead;
  mapped.writable_ = writable;
  try {
    // Even an empty range needs an address.
    mapped.mapping_ =
        util::Mapping::shared(file, mapped.first_page_, std::max<std::size_t>(lead + size, 1),
                              writable, util::InChild::kept);
  } catch (const vl::Error& error) {
    errno = error.code().value();
    return std::nullopt;
  }
  mapped.bytes_ = {mapped.mapping_.data() + lead, size};
  return mapped;
}

void MappedFile::release_pages() const {
  // Mapping the range again also frees its page tables, which take 2 MiB for each GiB. Before Linux
  // 6.14, `MADV_DONTNEED` keeps them.
  if (::mmap(mapping_.data(), mapping_.size(), writable_ ? PROT_READ | PROT_WRITE : PROT_READ,
             MAP_SHARED | MAP_FIXED, fd_, static_cast<off_t>(first_page_)) == MAP_FAILED) {
    fail_errno("cannot map the file again");
  }
}

}  // namespace cli
