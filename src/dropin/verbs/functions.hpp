#pragma once

#include "dropin/core_api.hpp"
#include "dropin/verbs/objects.hpp"

// Each file of this folder implements a group of verbs. A program reaches a function either through
// a symbol of libibverbs, which goes to the `CoreApi`, or through a table in the context.

namespace verbline::detail::dropin {

using verbline::dropin::CoreApi;

void add_context_functions(CoreApi& api) noexcept;
void add_query_functions(CoreApi& api) noexcept;
void add_memory_functions(CoreApi& api) noexcept;
void add_address_functions(CoreApi& api) noexcept;
void add_cq_functions(CoreApi& api) noexcept;
void add_srq_functions(CoreApi& api) noexcept;
void add_qp_functions(CoreApi& api) noexcept;
void add_state_functions(CoreApi& api) noexcept;

void add_query_operations(verbs_context& table) noexcept;
void add_memory_operations(verbs_context& table) noexcept;
void add_cq_operations(verbs_context& table) noexcept;
void add_qp_operations(verbs_context& table) noexcept;
void add_post_operations(verbs_context& table) noexcept;

// For libmlx5's variants of these functions
ibv_context* open_device(ibv_device* device);
ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes);

}  // namespace verbline::detail::dropin
