// A program that knows nothing of Verbline. It loads a module, and calls its function `exchange`.

#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: loader MODULE\n", stderr);
    return 2;
  }
  void* module = ::dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  void* exchange = module != nullptr ? ::dlsym(module, "exchange") : nullptr;
  if (exchange == nullptr) {
    std::fprintf(stderr, "loader: %s\n", ::dlerror());  // NOLINT(concurrency-mt-unsafe)
    return 1;
  }
  return reinterpret_cast<int (*)()>(exchange)();
}
