#include <rdma/rdma_cma.h>

// Preloaded into rping. That of rdma-core 44 closes its event channel without stopping the thread
// that reads it, which then now and again ends a successful run with an error.

extern "C" void rdma_destroy_event_channel(rdma_event_channel* /*channel*/) {}
