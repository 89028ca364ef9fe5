#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>

#include "common.hpp"
#include "util/os/fd.hpp"

namespace cli {

/// A forked process, which is killed when this object is destroyed or this process ends. The child
/// prints nothing: its failure is thrown in the parent, so that the user sees one error line.
class Child {
 public:
  /// Sends one line from the child to the parent.
  using Announce = std::function<void(std::string_view)>;

  explicit Child(const std::function<void(const Announce&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Waits for the line that the child announces.
  std::string announcement(Seconds timeout);

  /// Whether the child has ended, or ends within a second.
  [[nodiscard]] bool is_ending() const noexcept;

  /// Waits for the child to end, and throws if it failed.
  void join(Seconds timeout);

 private:
  /// Reads from the pipe into `received_`. Returns false once the child has closed the pipe, which
  /// it does only by ending.
  bool receive_more(Seconds timeout);
  int reap() noexcept;

  pid_t pid_ = -1;
  util::Fd pipe_;
  std::string received_;
};

}  // namespace cli
