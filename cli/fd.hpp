#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <verbline/bytes.hpp>

namespace cli {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) noexcept : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    Fd old(std::move(other));
    std::swap(fd_, old.fd_);
    return *this;
  }
  ~Fd();

  [[nodiscard]] int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// Returns false, with `errno` set, if it could not write everything.
[[nodiscard]] bool write_all(int fd, verbline::Bytes data);

/// Fills `buffer` unless the file ends first, and gives the count; or nothing, with `errno` set.
[[nodiscard]] std::optional<std::size_t> read_all(int fd, verbline::MutableBytes buffer);

}  // namespace cli
