#include "json.hpp"

#include <nlohmann/json.hpp>

namespace cli {
namespace {

using Json = nlohmann::ordered_json;

Json list_of(const std::vector<verbline::Feature>& features) {
  Json list = Json::array();
  for (const verbline::Feature& feature : features) {
    list.push_back({{"name", feature.name},
                    {"support", to_string(feature.support)},
                    {"reason", feature.reason}});
  }
  return list;
}

/// Names that come from the system need not be UTF-8.
std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string to_json(const verbline::ContextInfo& info) {
  Json json{{"version", verbline::version()},   {"transports", list_of(info.transports)},
            {"devices", list_of(info.devices)}, {"features", list_of(info.features)},
            {"thresholds", Json::array()},      {"interfaces", Json::array()}};
  for (const verbline::Threshold& threshold : info.thresholds) {
    json["thresholds"].push_back(
        {{"name", threshold.name}, {"bytes", threshold.bytes}, {"meaning", threshold.meaning}});
  }
  for (const verbline::NetworkInterface& interface : info.interfaces) {
    json["interfaces"].push_back({{"name", interface.name}, {"addresses", interface.addresses}});
  }
  return dump(json, 2);
}

std::string to_json(const Figures& figures) {
  Json json{{"test", figures.test},
            {"transport", figures.transport},
            {"size", figures.plan.size},
            {"iterations", figures.plan.iterations},
            {"window", figures.plan.window},
            {"memory", to_string(figures.plan.memory)},
            {"latency_us", figures.latency_us}};
  if (figures.percentiles) {
    json["p50_us"] = figures.percentiles->p50_us;
    json["p99_us"] = figures.percentiles->p99_us;
  }
  json["gb_per_s"] = figures.gb_per_s;
  json["mmsg_per_s"] = figures.mmsg_per_s;
  if (figures.bare) {
    json["bare"] = figures.bare->name;
    json["bare_gb_per_s"] = figures.bare->gb_per_s;
  }
  json["encrypted"] = figures.encrypted;
  json["verified"] = figures.verified;
  return dump(json, -1);
}

std::string to_json(const TransformFigures& figures) {
  return dump({{"test", figures.test},
               {"transport", "none"},
               {"size", figures.size},
               {"block", figures.block},
               {"iterations", figures.iterations},
               {"latency_us", figures.latency_us},
               {"gb_per_s", figures.gb_per_s},
               {"mmsg_per_s", 1 / figures.latency_us},
               {"bare", figures.bare},
               {"bare_gb_per_s", figures.bare_gb_per_s},
               {"ratio", figures.ratio()},
               {"verified", figures.verified}},
              -1);
}

}  // namespace cli
