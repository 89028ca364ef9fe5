#pragma once

#include <ucp/api/ucp.h>

#include <string_view>
#include <verbline/error.hpp>

// UCX installs signal handlers and memory hooks when it is loaded. So the library does not link
// against UCX, but loads it with `dlopen` on first use.

// clang-format off
#define VERBLINE_UCP_FUNCTIONS(EACH) \
  EACH(am_data_release) EACH(am_recv_data_nbx) EACH(am_send_nbx) EACH(atomic_op_nbx) \
  EACH(cleanup) EACH(config_modify) EACH(config_read) EACH(config_release) \
  EACH(conn_request_query) EACH(ep_close_nbx) EACH(ep_create) EACH(ep_flush_nbx) \
  EACH(ep_rkey_unpack) EACH(get_nbx) EACH(get_version_string) EACH(init_version) \
  EACH(listener_create) EACH(listener_destroy) EACH(listener_query) EACH(listener_reject) \
  EACH(mem_map) EACH(mem_unmap) EACH(put_nbx) EACH(request_free) EACH(rkey_buffer_release) \
  EACH(rkey_destroy) EACH(rkey_pack) EACH(stream_data_release) EACH(stream_recv_data_nb) \
  EACH(stream_send_nbx) EACH(stream_worker_poll) EACH(tag_msg_recv_nbx) EACH(tag_probe_nb) \
  EACH(tag_send_nbx) EACH(tag_send_sync_nbx) EACH(worker_arm) EACH(worker_create) \
  EACH(worker_destroy) EACH(worker_get_address) EACH(worker_get_efd) EACH(worker_progress) \
  EACH(worker_query) EACH(worker_release_address) EACH(worker_set_am_recv_handler)
// clang-format on

namespace verbline::detail::ucx {

/// Pointers to the functions of UCP, named without the prefix `ucp_`.
struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define VERBLINE_UCP_POINTER(name) decltype(&::ucp_##name) name = nullptr;
  VERBLINE_UCP_FUNCTIONS(VERBLINE_UCP_POINTER)
#undef VERBLINE_UCP_POINTER

  decltype(&::ucs_status_string) status_string = nullptr;
};

/// The first call loads UCX, which is never unloaded, or throws `unsupported`. Any thread may call
/// it.
const Library& ucp();

/// Unless `status` is `UCS_OK`, throws `code` with the text of `status`.
void check(ucs_status_t status, Errc code, std::string_view action);

}  // namespace verbline::detail::ucx
