#!/usr/bin/env bash
# Each wrong use must fail to compile for the stated reason, while the right one beside it compiles.
# Usage, in the checkout: wrong_use_test.sh COMPILER FLAG...
set -euo pipefail
export LC_ALL=C

compile=("$@")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cat >"$scratch/names.hpp" <<'END'
#include <verbline/verbline.hpp>
using namespace verbline;
using namespace std::literals;
extern Context context;
extern Worker worker;
extern Endpoint peer;
extern Region region;
extern Grant grant;
extern RemoteMemory memory;
extern ActiveMessage message;
extern ProtectionDomain domain;
extern MemoryRegion keyed;
extern MkeyConfig config;
extern std::string text;
extern std::vector<std::byte> buffer;
extern const std::vector<std::byte> constant;
extern int number;
template <class T> void use(T&&);
END
"${compile[@]}" -x c++-header "$scratch/names.hpp" -o "$scratch/names.hpp.gch"

# Compiles standard input as the body of a task.
compiles() {
  { echo 'Task<> task() {' && cat && echo '; co_return; }'; } >"$scratch/use.cpp"
  "${compile[@]}" -include "$scratch/names.hpp" -fsyntax-only "$scratch/use.cpp" 2>"$scratch/said"
}

status=0
right_uses=
# Usage: refuses PATTERN WRONG RIGHT
refuses() {
  right_uses+="{ $3; }"$'\n'
  if compiles <<<"$2" || ! grep -qE "error: .*($1)" "$scratch/said"; then
    echo "not refused with '$1': $2" >&2
    cat "$scratch/said" >&2
    status=1
  fi
}

# What would never run
refuses nodiscard 'peer.tag_send(1, buffer)' 'co_await peer.tag_send(1, buffer)'
refuses nodiscard 'worker.flush()' 'co_await worker.flush()'
refuses nodiscard 'worker.grant(region, Access::read)' 'use(worker.grant(region, Access::read))'
refuses 'awaits only' 'co_await std::suspend_always()' 'co_await yield()'

# What would dangle
refuses 'would dangle' 'use(bytes_of(text + "!"))' 'use(bytes_of(text))'
refuses deleted 'use(context.allocate(1).bytes())' 'use(region.bytes())'
refuses deleted 'use(worker.grant(context.allocate(1), Access::read))' \
  'use(worker.grant(region, Access::read))'
refuses deleted 'use(worker.grant(region, Access::read).descriptor())' 'use(grant.descriptor())'
refuses deleted 'use((co_await worker.am_recv(1)).header())' 'use(message.header())'
refuses deleted 'use(context.register_read_only(std::vector<std::byte>(1)))' \
  'use(context.register_read_only(constant))'
refuses deleted 'use(domain.register_memory(buffer, MemoryAccess::local_write).local())' \
  'use(keyed.local())'
refuses deleted 'use(WorkRequest::configure_mkey(1, MkeyConfig()))' \
  'use(WorkRequest::configure_mkey(1, config))'

# What means nothing to a peer
refuses 'pointer or a view' 'int* pointer = &number; use(bytes_of(pointer))' 'use(bytes_of(number))'
refuses 'trivially copyable' 'use(value_of<std::string>(buffer))' 'use(value_of<int>(buffer))'

# What has the wrong type
refuses 'no matching' 'co_await worker.tag_recv(1, constant)' 'co_await worker.tag_recv(1, buffer)'
refuses 'no matching' 'co_await peer.read(memory, 0, constant)' 'co_await peer.read(memory, 0, buffer)'
refuses 'no matching' 'use(worker.grant(region, MemoryAccess::remote_read))' \
  'use(worker.grant(region, Access::read))'
refuses 'no matching' 'co_await within(2, peer.flush())' 'co_await within(2s, peer.flush())'
refuses deleted 'Endpoint copy = peer' 'Endpoint moved = std::move(peer)'

compiles <<<"$right_uses" || { cat "$scratch/said" >&2 && status=1; }
exit "$status"
