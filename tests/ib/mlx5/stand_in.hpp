#pragma once

#include <infiniband/mlx5dv.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "support/data.hpp"

// A stand-in for an mlx5 card and its driver. This program defines and exports rdma-core's
// functions, so the library calls these. They enforce the rules of the manual pages and of
// rdma-core 44's driver, record each request and complete it. They move no byte, so they show what
// the library asks of a card, and not what a card does.

namespace verbline::test::mlx5 {

struct Domain {
  mlx5dv_block_size block_size{};
  std::optional<mlx5dv_sig_t10dif> dif{};
  std::optional<mlx5dv_sig_crc> crc{};
};

/// One work request, with the arguments of its builder and its setters.
struct Request {
  /// The name of its builder, as "mkey_configure" or "rdma_write".
  std::string builder;
  std::uint64_t id = 0;
  unsigned flags = 0;
  /// The remote key, the mkey, or the key of a copy's destination.
  std::uint32_t key = 0;
  std::uint64_t address = 0;
  std::optional<std::vector<ibv_sge>> buffers{};
  /// Inline data, or a raw WQE.
  std::optional<Buffer> bytes{};

  bool resets_signature = false;
  std::optional<std::uint32_t> access{};
  std::vector<mlx5dv_mr_interleaved> interleaved{};
  std::uint32_t repeat_count = 0;
  std::optional<mlx5dv_sig_block_attr> signature{};
  std::optional<Domain> memory{};
  std::optional<Domain> wire{};
  std::optional<mlx5dv_crypto_attr> crypto{};

  struct Target {
    std::uint16_t lid = 0;
    std::uint32_t number = 0;
    std::uint64_t key = 0;
  };
  std::optional<Target> target{};
  std::uint16_t stream = 0;
  bool is_cancelled = false;
};

struct DvMkey : mlx5dv_mkey {
  mlx5dv_mkey_init_attr made{};
  mlx5dv_mkey_err error{};
};

struct Qp;

/// The card. While it exists, every context finds it and nothing else. A broken rule fails the
/// test, as does an object that is never destroyed.
class Card {
 public:
  static constexpr std::uint16_t lid = 7;

  Card();
  Card(const Card&) = delete;
  Card& operator=(const Card&) = delete;
  ~Card();

  /// Throws if no `Card` exists.
  static Card& present();

  /// Fails the test unless the rule holds, and says whether it does.
  static bool demand(bool holds, const char* rule);

  // The card's capabilities. Change these before the context is created.
  mlx5dv_context facts{};
  bool allows_devx = true;
  bool has_dc = true;

  /// Gives the status of each request. If this is empty, every request succeeds.
  std::function<ibv_wc_status(const Request&)> outcome;
  /// Makes a QP with signature pipelining stop before its next fenced request.
  bool meets_signature_error = false;

  /// The requests that the card has executed, in order.
  std::vector<Request> requests;
  std::map<std::uint32_t, DvMkey*> mkeys;
  std::map<const mlx5dv_dek*, mlx5dv_dek_init_attr> deks;
  std::map<std::uint32_t, Qp*> pairs;

  int objects = 0;
  std::uint32_t last_number = 0x100;
};

/// A queue of events, with an fd that is readable while the queue is not empty.
template <class Event>
class Events {
 public:
  Events();
  Events(const Events&) = delete;
  Events& operator=(const Events&) = delete;
  ~Events();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  void push(const Event& event);
  bool pop(Event& event);

 private:
  int descriptor_;
  std::deque<Event> events_;
};

struct DeviceContext : ibv_context {
  bool is_devx = false;
  Events<ibv_async_event> events;
};

struct AddressHandle : ibv_ah {
  std::uint16_t lid = 0;
  mlx5_wqe_av vector{};
};

struct Qp : ibv_qp_ex, mlx5dv_qp_ex {
  static Qp& of(ibv_qp* qp) { return static_cast<Qp&>(*reinterpret_cast<ibv_qp_ex*>(qp)); }

  [[nodiscard]] bool is(mlx5dv_dc_type type) const { return own.dc_init_attr.dc_type == type; }

  /// Sets the function pointers that this type of QP has.
  void add_builders();

  /// Executes the requests in `posted`, until the QP stops.
  void run();

  ibv_qp_init_attr_ex common{};
  mlx5dv_qp_init_attr own{};
  /// The batch between `ibv_wr_start` and `ibv_wr_complete` or `ibv_wr_abort`.
  std::optional<std::vector<Request>> building;
  bool is_broken = false;
  int setters_due = 0;
  std::deque<Request> posted;
  std::set<std::uint16_t> streams_in_error;
};

/// Makes a queue pair in the state RESET.
ibv_qp* make_qp(const ibv_qp_init_attr_ex& common, const mlx5dv_qp_init_attr& own);
ibv_context* open_card(bool devx);
void complete(ibv_cq* queue, const ibv_wc& completion);

template <class T>
T* create() {
  ++Card::present().objects;
  return new T{};
}

template <class T, class Base>
int destroy(Base* object) {
  --Card::present().objects;
  delete static_cast<T*>(object);
  return 0;
}

}  // namespace verbline::test::mlx5
