#pragma once

#include <sys/types.h>

#include "dropin/core_api.hpp"

// The table of the file descriptors that stand for /dev/infiniband/rdma_cm.
//
// A vfork child shares this table with its parent, but has file descriptors of its own. So in such
// a child the table appears empty, and is never changed.

namespace verbline::dropin {

/// Whether the table has an entry for `fd`. It is async-signal-safe, takes no lock, and makes no
/// system call unless there is an entry.
bool is_in_cm_table(int fd);

/// The channel of `fd`, or zero. It is as safe as `is_in_cm_table`, and also notices if the number
/// was reused for an ordinary file after a close that the shim did not see, as in `fclose`.
CmChannelId cm_channel_of(int fd);

/// Does what `open` does on the device.
int open_cm(int flags);

/// Records that `copy` has become a duplicate of `original`. Either may be in the table. Returns
/// `copy`; or closes `copy` and returns -1 with `errno` set, if the table cannot hold it.
int record_duplicate(int original, int copy);

/// Closes a file descriptor that is in the table, and its channel if no duplicate is left.
int close_cm(int fd);

/// Calls `close_cm` for each file descriptor of the table from `first` to `last`, inclusive.
void close_cm_range(unsigned first, unsigned last);

/// Whether the table has ever had an entry.
bool was_cm_opened();

/// The device number to report for the device. If the kernel has a real rdma_cm device, librdmacm
/// learns its number over netlink, and accepts no other number.
dev_t cm_device_number();

}  // namespace verbline::dropin
