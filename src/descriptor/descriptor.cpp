#include <utility>
#include <verbline/descriptor.hpp>

#include "descriptor/descriptor_data.hpp"
#include "descriptor/payload.hpp"
#include "descriptor/token.hpp"
#include "util/errors.hpp"
#include "util/user_file.hpp"

namespace verbline {
namespace {

constexpr std::size_t max_text = std::size_t{1} << 20U;

/// The file's name for error messages. A token that was passed instead of a file name is a secret,
/// and must not end up in a log.
std::string name_of(const std::filesystem::path& path) {
  if (detail::mentions_token(path.native())) {
    return "a file whose name looks like a token (pass the name of a file that holds the token)";
  }
  return fmt::format("'{}'", detail::printable(path.native()));
}

std::string_view yes_or_no(bool value) { return value ? "yes" : "no"; }

}  // namespace

Descriptor::Descriptor(detail::DescriptorData data)
    : data_(std::make_shared<const detail::DescriptorData>(std::move(data))) {}

Descriptor Descriptor::parse(std::string_view text) {
  if (text.size() > max_text) {
    throw detail::make_error(Errc::bad_descriptor,
                             "this is too large to be a descriptor: it has more than {} MiB",
                             max_text >> 20U);
  }
  return Descriptor(detail::decode_payload(detail::read_token(text)));
}

Descriptor Descriptor::load(const std::filesystem::path& path) {
  try {
    return parse(detail::read_up_to(path, max_text + 1));
  } catch (const Error& error) {
    throw detail::in_context("load descriptor from " + name_of(path), error);
  }
}

void Descriptor::save(const std::filesystem::path& path) const {
  try {
    detail::write_private_file(path, token() + '\n');
  } catch (const Error& error) {
    throw detail::in_context("save descriptor to " + name_of(path), error);
  }
}

std::string Descriptor::token() const { return detail::make_token(detail::encode_payload(*data_)); }

std::string Descriptor::describe() const {
  const detail::WorkerAddress& worker = data_->worker;
  std::string lines;
  if (kind() == Kind::grant) {
    lines = fmt::format(
        "kind: grant\nsize: {} bytes\naccess: {}\nstrict: {}\nmessages: {}\ngrant: {:016x}\n",
        size(), to_string(access()), yes_or_no(data_->strict), yes_or_no(data_->allow_messages),
        data_->grant_id);
  } else if (data_->has_queue()) {
    lines = fmt::format("kind: {}\nnumber: {:#x}\n",
                        kind() == Kind::dc_target ? "DC target" : "queue pair", data_->queue_pair);
    if (const auto& hw_port = data_->hw_port) {
      lines += fmt::format("gid: {}\nlid: {}\nmtu: {}\n", detail::gid_text(hw_port->gid),
                           hw_port->lid, hw_port->mtu);
    }
  } else {
    lines = "kind: worker\n";
  }
  lines += fmt::format("worker: {:016x}\nnetwork: {:016x}\ntransports: {}\n", worker.worker_id,
                       worker.network_id,
                       worker.transports.empty() ? "none" : to_string(worker.transports));
  for (const detail::IpAddress& address : worker.addresses) {
    lines += fmt::format("address: {}\n", to_string(address));
  }
  for (const SocketAddress& address : worker.advertised) {
    lines += fmt::format("advertised: {}\n", to_string(address));
  }
  return lines;
}

Descriptor::Kind Descriptor::kind() const noexcept { return data_->kind; }

std::uint64_t Descriptor::size() const noexcept { return data_->size; }

Access Descriptor::access() const noexcept { return data_->access; }

bool Descriptor::operator==(const Descriptor& other) const {
  return data_ == other.data_ || *data_ == *other.data_;
}

}  // namespace verbline
