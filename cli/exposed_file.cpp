#include "exposed_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <limits>

#include "buffer.hpp"
#include "console.hpp"
#include "util/os/file_io.hpp"

namespace cli {
namespace {

constexpr std::size_t copy_size = mebibyte;

/// A writer hears from `expose` after each part of this size, so that a slow disk does not make the
/// writer time out.
constexpr std::uint64_t save_size = 64 * mebibyte;

/// Makes `file` as long as its file system and `ulimit -f` allow, up to `size`. The size of the
/// grant is only an upper limit, so a smaller file may still fit.
bool extend(const util::Fd& file, std::uint64_t size) {
  std::uint64_t reached = 0;
  std::uint64_t most = std::min<std::uint64_t>(size, std::numeric_limits<off_t>::max());
  for (std::uint64_t next = most; reached < most; next = most - ((most - reached) / 2)) {
    if (::ftruncate(file.get(), static_cast<off_t>(next)) == 0) {
      reached = next;
    } else if (errno == EFBIG) {
      most = next - 1;
    } else {
      return false;
    }
  }
  return true;
}

std::optional<MappedFile> map_for_writing(const util::Fd& file, std::uint64_t size) {
  std::optional<MappedFile> mapped = MappedFile::map(file, 0, size, true);
  return mapped && extend(file, size) ? std::move(mapped) : std::nullopt;
}

}  // namespace

OfferedFile::OfferedFile(const std::string& path) : input_(path) {
  // The files of /proc have contents although their size is zero.
  if (const std::uint64_t size = input_.size().value_or(0); size > 0) {
    mapped_ = MappedFile::map(input_.fd(), input_.start(), size, false);
  }
  if (!mapped_) {
    copy_to_temporary_file();
  }
}

void OfferedFile::copy_to_temporary_file() {
  const TemporaryFile& copy = temporary_.emplace();
  const Buffer buffer(copy_size);
  std::uint64_t size = 0;
  for (bool last = false; !last;) {
    const vl::Bytes piece = input_.read(buffer.bytes());
    if (!util::write_all(copy.fd.get(), piece)) {
      fail_errno("cannot copy {} to {}", name(), copy.name);
    }
    size += piece.size();
    last = piece.size() < buffer.size();
  }
  mapped_ = MappedFile::map(copy.fd, 0, size, false);
  if (!mapped_) {
    fail_errno("cannot map {}", copy.name);
  }
}

void OfferedFile::check(std::uint64_t /*length*/) const {
  if (!temporary_) {
    input_.check_unchanged();
  }
}

// No disk space is reserved, because `size` is only an upper limit.
ReceivedFile::ReceivedFile(const std::string& path, std::uint64_t size) : output_(path, 0) {
  if (output_.is_staged()) {
    mapped_ = map_for_writing(output_.fd(), size);
  }
  if (!mapped_) {
    mapped_ = map_for_writing(temporary_.emplace().fd, size);
  }
  if (!mapped_) {
    fail_errno("cannot map {} for {}", format_size(size), output_.name());
  }
}

void ReceivedFile::check(std::uint64_t length) const {
  // A page fault does not say why it failed, but allocating the same range does.
  if (length > 0) {
    errno = ::posix_fallocate(fd().get(), 0, static_cast<off_t>(length));
    if (errno != 0) {
      fail_errno("cannot write {}", name());
    }
  }
}

void ReceivedFile::save(std::uint64_t length,
                        const std::function<void(std::uint64_t)>& on_progress) {
  // This drops whatever a writer that failed has left beyond `length`.
  if (::ftruncate(fd().get(), static_cast<off_t>(length)) != 0) {
    fail_errno("cannot write {}", name());
  }
  for (std::uint64_t done = 0; done < length;) {
    const std::uint64_t part = std::min(length - done, save_size);
    if (temporary_) {
      copy_from_temporary_file(part);
      output_.sync();
    } else {
      output_.sync_mapped(part);
    }
    done += part;
    on_progress(done);
  }
  output_.commit();
}

void ReceivedFile::copy_from_temporary_file(std::uint64_t length) {
  const Buffer buffer(copy_size);
  for (std::uint64_t left = length; left > 0;) {
    const vl::MutableBytes piece = buffer.bytes().first(std::min(left, copy_size));
    if (util::read_all(fd().get(), piece) != piece.size()) {
      fail_errno("cannot read {}", name());
    }
    output_.write(piece);
    left -= piece.size();
  }
}

}  // namespace cli
