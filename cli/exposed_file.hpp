#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "input_file.hpp"
#include "mapped_file.hpp"
#include "output_file.hpp"
#include "temporary_file.hpp"

namespace cli {

/// The file behind the grant of `expose`. Where the user's file cannot be mapped, as with a pipe,
/// the data passes through a temporary file.
class ExposedFile {
 public:
  ExposedFile(const ExposedFile&) = delete;
  ExposedFile& operator=(const ExposedFile&) = delete;
  virtual ~ExposedFile() = default;

  [[nodiscard]] const MappedFile& mapped() const { return mapped_.value(); }

  /// Throws, with the cause, if the first `length` bytes cannot be transferred correctly.
  virtual void check(std::uint64_t length) const = 0;

 protected:
  ExposedFile() = default;

  std::optional<TemporaryFile> temporary_;
  std::optional<MappedFile> mapped_;
};

/// The file of `--input`.
class OfferedFile final : public ExposedFile {
 public:
  explicit OfferedFile(const std::string& path);

  [[nodiscard]] const std::string& name() const noexcept { return input_.name(); }

  /// Throws if any part of the file has changed.
  void check(std::uint64_t length) const override;

 private:
  void copy_to_temporary_file();

  InputFile input_;
};

/// The file of `--output`. It begins as a hole of the grant's size, which takes no disk space.
class ReceivedFile final : public ExposedFile {
 public:
  ReceivedFile(const std::string& path, std::uint64_t size);

  [[nodiscard]] const OutputFile& output() const noexcept { return output_; }

  /// Throws if there is no room for `length` bytes.
  void check(std::uint64_t length) const override;

  /// Commits the first `length` bytes as the output. It works in parts, and calls `on_progress`
  /// after each part with the number of bytes that are on the disk.
  void save(std::uint64_t length, const std::function<void(std::uint64_t)>& on_progress);

 private:
  [[nodiscard]] const util::Fd& fd() const { return temporary_ ? temporary_->fd : output_.fd(); }
  [[nodiscard]] const std::string& name() const {
    return temporary_ ? temporary_->name : output_.name();
  }
  void copy_from_temporary_file(std::uint64_t length);

  OutputFile output_;
};

}  // namespace cli
