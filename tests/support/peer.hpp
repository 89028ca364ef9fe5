#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <verbline/descriptor.hpp>

namespace verbline::test {

/// One end of a line between a test and its peer that does not go through Verbline.
class Channel {
 public:
  explicit Channel(int fd = -1) noexcept : fd_(fd) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  /// `words` must not be empty.
  void tell(std::string_view words = "go") const;
  void tell(const Descriptor& descriptor) const { tell(descriptor.token()); }

  /// Drives this thread's nodes until the other side tells something. Throws if that has ended.
  std::string hear();
  Descriptor hear_descriptor() { return Descriptor::parse(hear()); }

  /// The same, but no node makes progress. Gives nothing if the other side has ended.
  std::string hear_without_progress();

 protected:
  /// Opens the line, and returns its other end.
  int open();

  int fd_;
};

using PeerBody = std::function<void(Channel& test)>;

/// Runs `body` on another thread. Its checks count as the test's own.
class PeerThread : public Channel {
 public:
  explicit PeerThread(PeerBody body);
  ~PeerThread();

  /// Drives this thread's nodes until the body has returned.
  void join();

 private:
  std::thread thread_;
};

/// Runs `body` in a forked process, which ends at its first failed check and so fails the test. It
/// is killed when this is destroyed, or when the test dies.
class PeerProcess : public Channel {
 public:
  /// Whether the child keeps the test's file descriptors open, as a plain `fork` does.
  enum class Files : std::uint8_t { closed, inherited };

  explicit PeerProcess(const PeerBody& body, Files files = Files::closed);
  ~PeerProcess();

  /// Drives this thread's nodes until the body has returned.
  void join();

  /// These return once the signal has taken effect.
  void kill();
  void stop();
  void resume();

  [[nodiscard]] pid_t pid() const { return pid_; }

  /// Returns at once, so that the death races with what follows.
  void begin_to_kill() const;

 private:
  int wait_for(int change);

  pid_t pid_ = 0;
};

/// Runs `body` in a process that has entered namespaces of these kinds, or skips the test if that
/// is not allowed here.
void run_in_namespaces(int kinds, const std::function<void()>& body);

}  // namespace verbline::test
