#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>
#include <verbline/mkey.hpp>

#include "dropin/verbs/send_request.hpp"

namespace verbline::detail::dropin {

/// The configuration that a request gives to an mkey, with the lists that it refers to.
struct MkeySetup {
  MkeyConfig config;
  std::vector<LocalBuffer> list;
  std::vector<InterleavedEntry> interleaved;
  /// How many calls of `mlx5dv_wr_set_mkey_*` are still to come.
  unsigned setters_left = 0;
};

/// The requests between `ibv_wr_start` and `ibv_wr_complete`. The calls in between only record
/// their arguments, without a `Call`, and `ibv_wr_complete` posts all requests or none.
struct SendBatch {
  struct Item {
    VerbsRequest request;
    /// A range of `bytes` for inline data and for a raw WQE, and otherwise a range of `buffers`.
    std::size_t first = 0;
    std::size_t count = 0;
    std::unique_ptr<MkeySetup> mkey{};
  };

  /// Throws if no request has been begun.
  Item& last();

  /// Appends to the range of the last request.
  void add_bytes(Bytes more);

  /// Held from the start of a batch to its end.
  std::mutex mutex;
  std::vector<Item> items;
  std::vector<LocalBuffer> buffers;
  std::vector<std::byte> bytes;
  /// The first failure of a call that cannot return one.
  std::exception_ptr failure;
};

/// Adds a request with the `wr_id` and the `wr_flags` that the program has set.
SendBatch::Item& begin_request(VerbsQp& qp, Opcode opcode);

void add_batch_functions(ibv_qp_ex& table) noexcept;

template <auto function, class = decltype(function)>
struct Recorder;

template <auto function, class Qp, class... Args>
struct Recorder<function, void (*)(Qp&, Args...)> {
  template <class Table>
  static void call(Table* table, Args... args) {
    auto& qp = static_cast<Qp&>(*table);
    try {
      if (!qp.batch.failure) {
        function(qp, args...);
      }
    } catch (const std::exception&) {
      qp.batch.failure = std::current_exception();
    }
  }
};

/// Makes `function`, whose first parameter is a `VerbsQp`, a member of `ibv_qp_ex` or
/// `mlx5dv_qp_ex`. If it throws, the batch fails.
template <auto function, class Table, class... Args>
void set_recorder(void (*&member)(Table*, Args...)) noexcept {
  member = &Recorder<function>::template call<Table>;
}

}  // namespace verbline::detail::dropin
