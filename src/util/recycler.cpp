#include "util/recycler.hpp"

#include <array>
#include <new>

#include "util/units.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace verbline::detail {
namespace {

constexpr std::size_t step = 64;
constexpr std::size_t max_block_size = 8 * kib;
constexpr std::size_t max_cached = 4 * mib;

struct FreeBlock {
  FreeBlock* next;
};

// The free lists of one thread. The type is trivially destructible, so that blocks can still be
// freed while the thread exits.
struct Cache {
  std::array<FreeBlock*, (max_block_size / step) + 1> lists;
  std::size_t bytes;
  bool has_cleaner;
};
thread_local constinit Cache cache{};

void* pop(std::size_t size) noexcept {
  FreeBlock*& list = cache.lists[size / step];
  FreeBlock* block = list;
  if (block != nullptr) {
    ASAN_UNPOISON_MEMORY_REGION(block, size);
    list = block->next;
    cache.bytes -= size;
  }
  return block;
}

void clean_up_at_thread_exit() {
  thread_local const struct Cleaner {
    ~Cleaner() {
      for (std::size_t size = step; size <= max_block_size; size += step) {
        while (void* block = pop(size)) {
          ::operator delete(block);
        }
      }
      cache.bytes = max_cached;
    }
  } cleaner;
  cache.has_cleaner = true;
}

}  // namespace

void* take_block(std::size_t size) {
  if (size > max_block_size) {
    return ::operator new(size);
  }
  size = round_up(size, step);
  void* block = pop(size);
  return block != nullptr ? block : ::operator new(size);
}

void give_block(void* block, std::size_t size) noexcept {
  if (size > max_block_size || cache.bytes >= max_cached) {
    ::operator delete(block);
    return;
  }
  if (!cache.has_cleaner) [[unlikely]] {
    clean_up_at_thread_exit();
  }
  size = round_up(size, step);
  FreeBlock*& list = cache.lists[size / step];
  list = new (block) FreeBlock{list};
  cache.bytes += size;
  // The `next` pointer stays readable, so that the leak checker can follow it.
  ASAN_POISON_MEMORY_REGION(list + 1, size - sizeof(FreeBlock));
}

}  // namespace verbline::detail
