#!/usr/bin/env bash
# Shows that the README and the guide hold examples that the tests run, and compiles the code on
# every other page.
# Usage, in the checkout: manual_test.sh COMPILER FLAG...
set -euo pipefail
shopt -s extglob

# Prints a page's blocks of C++, with an empty line between them.
code_of() {
  awk '/^```/ { inside = $0 == "```cpp"; if (inside && blocks++) print ""; next } inside' "$1"
}

# What the fragments take for granted.
surroundings() {
  cat <<'END'
#include <sys/epoll.h>
#include <iostream>
#include <verbline/interop/asio.hpp>
#include <verbline/verbline.hpp>
namespace vl = verbline;
namespace manual {
struct Request { int page; };
extern Request request, header, answer;
extern const vl::Context context;
extern vl::Worker worker, other;
extern vl::Endpoint peer;
extern vl::Scope others_scope;
vl::Task<> serve(vl::Task<vl::Endpoint>);
extern vl::Bytes data, payload, their_bytes, packed;
extern vl::MutableBytes buffer;
extern std::uint64_t offset, expected, desired, address, size;
extern vl::ProtectionDomain domain;
extern vl::QueuePair qp;
extern vl::CompletionQueue completions;
extern vl::SharedReceiveQueue receives;
extern vl::RemoteAddress remote;
extern vl::LocalBuffer all_is_well;
extern vl::Mkey mkey;
extern vl::Signature signature;
extern vl::Crypto crypto;
extern decltype(vl::QueuePairParameters::gid) their_gid;
extern std::uint16_t their_lid;
extern std::uint32_t their_qpn, their_psn;
vl::Task<vl::QueuePairParameters> trade(vl::QueuePairParameters);
extern bool running;
extern int epoll, most, socket;
extern epoll_event* events;
extern asio::io_context io_context;
namespace of_endpoints { extern vl::Region region; extern vl::RemoteMemory memory; extern vl::Grant grant; }
namespace of_queue_pairs { extern vl::MemoryRegion region; extern vl::Bytes memory; }
}
END
}

# Prints each block of a page as the body of a coroutine.
fragments_of() {
  local names=of_queue_pairs
  [[ $1 != docs/@(endpoints|interop|servers).md ]] || names=of_endpoints
  awk -v names="$names" '
    $0 == "```cpp" { inside = 1; body = "#line " FNR + 1 " \"" FILENAME "\"\n"; next }
    inside && $0 == "```" {
      inside = 0
      name = FILENAME FNR
      gsub(/[^a-z0-9]/, "_", name)
      type = body ~ /Asio coroutine/ ? "asio::awaitable<void>" : "vl::Task<>"
      print "namespace manual::" names " { " type " " name "() {\n" body "co_return; } }"
    }
    inside { body = body $0 "\n" }' "$1"
}

code_of README.md | diff -u examples/hello.cpp -
code_of docs/guide.md | diff -u examples/tour.cpp -

fragments=$(for page in docs/*.md; do [[ $page == docs/guide.md ]] || fragments_of "$page"; done)
grep -c '^#line' <<<"$fragments"
"$@" -Wno-unused -Wno-unused-parameter -fsyntax-only -x c++ - <<<"$(surroundings)"$'\n'"$fragments"
