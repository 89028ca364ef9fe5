#pragma once

#include <vector>

#include "connect/acceptor.hpp"
#include "descriptor/descriptor_data.hpp"

namespace verbline::detail {

/// The sockets on which a worker takes callers that hold one of its descriptors.
class ListenSockets {
 public:
  /// Throws if not one can be opened.
  explicit ListenSockets(const LocalInfo& local_info);

  [[nodiscard]] const WorkerAddress& address() const noexcept { return address_; }

  void serve_through(Acceptor& acceptor) const;

 private:
  void open_everywhere(const Settings& settings);
  void open_on_each(const Settings& settings);
  IpAddress open_tcp(const IpAddress& address);

  WorkerAddress address_;
  Fd unix_;
  std::vector<Fd> tcp_;
};

}  // namespace verbline::detail
