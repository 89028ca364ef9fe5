#include <rdma/rdma_cma.h>

// Preloaded into rping. The rping of rdma-core 44 closes its event channel without stopping the
// thread that reads the channel. That thread then sometimes ends a successful run with an error.

extern "C" void rdma_destroy_event_channel(rdma_event_channel* /*channel*/) {}
