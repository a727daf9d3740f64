#include "torchtap/modules/checkpoint.h"

#include <caffe2/serialize/file_adapter.h>
#include <caffe2/serialize/inline_container.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include <torch/csrc/jit/api/compilation_unit.h>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "torchtap/base/crc32.h"
#include "torchtap/base/replace_file.h"
#include "torchtap/base/zip_checksums.h"
#include "torchtap/modules/internal/load_whole.h"
#include "torchtap/tree/snapshot.h"

namespace torchtap {
namespace {

// The attribute, a Dict[str, Any]. Stored checkpoints depend on its name and form.
constexpr const char* kAttribute = "__torchtap_config_v1";

constinit thread_local bool is_compared = false, is_loading = false;

c10::IValue encode(const ConfigValue& value) {
  return std::visit(absl::Overload{[](std::nullptr_t) { return c10::IValue(); },
                                   [](const ConfigValue::List& list) {
                                     c10::impl::GenericList encoded(c10::AnyType::get());
                                     for (const ConfigValue& element : list)
                                       encoded.push_back(encode(element));
                                     return c10::IValue(encoded);
                                   },
                                   [](const Config& map) {
                                     c10::impl::GenericDict encoded(c10::StringType::get(),
                                                                    c10::AnyType::get());
                                     for (const auto& [key, element] : map)
                                       encoded.insert(key, encode(element));
                                     return c10::IValue(encoded);
                                   },
                                   [](const auto& scalar) { return c10::IValue(scalar); }},
                    value.variant());
}

ConfigValue decode(const c10::IValue& value) {
  if (value.isNone()) return {};
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isList()) {
    ConfigValue::List list;
    for (const c10::IValue& element : value.toListRef()) list.push_back(decode(element));
    return list;
  }
  Config map;
  for (const auto& item : value.toGenericDict())
    map.emplace(item.key().toStringRef(), decode(item.value()));
  return map;
}

std::optional<Config> read_config(torch::serialize::InputArchive& archive) {
  c10::IValue value;
  if (!archive.try_read(kAttribute, value)) return std::nullopt;
  return decode(value).as<Config>();
}

// What the keys of the strictly loading modules begin with.
std::vector<std::string> strict_prefixes(const torch::nn::Module& root) {
  const internal::Snapshot model(root);
  std::vector<std::string> prefixes;
  for (size_t node = 0; node < model.modules.size(); ++node) {
    const auto* policy = dynamic_cast<const internal::LoadPolicy*>(model.modules[node].get());
    if (policy != nullptr && policy->loads_strictly)
      prefixes.push_back(node == 0 ? "" : model.tree.path(node) + ".");
  }
  return prefixes;
}

void compare(const torch::nn::Module& module, const Config& saved, bool strict) {
  const Config own = config(module);
  const std::vector<std::string> prefixes =
      strict ? std::vector<std::string>{""} : strict_prefixes(module);
  Config both = own;
  both.insert(saved.begin(), saved.end());
  std::string lines;
  bool refuse = false;
  for (const auto& item : both) {
    const std::string& key = item.first;
    const auto spell = [&](const Config& in) {
      return in.contains(key) ? in.at(key).str() : "absent";
    };
    if (spell(saved) == spell(own)) continue;
    absl::StrAppend(&lines, "\n  ", key, ": ", spell(saved), " in the checkpoint, ", spell(own),
                    " in the model");
    refuse |=
        std::ranges::any_of(prefixes, [&](const auto& prefix) { return key.starts_with(prefix); });
  }
  const std::string& name = internal::class_name(typeid(module));
  TORCH_CHECK(!refuse, "The checkpoint's config differs from ", name, "'s, so it was not loaded. ",
              "Build the model with the saved values, or turn strict loading off:", lines);
  if (lines.empty()) return;
  TORCH_WARN("The checkpoint's config differs from ", name, "'s:", lines);
}

// LibTorch would load a damaged weight as it is.
void check_checksums(const std::string& path) {
  const auto file = std::make_shared<caffe2::serialize::FileAdapter>(path);
  try {
    const internal::ZipChecksums checksums(file->size(), [&](uint64_t offset, size_t count) {
      std::string bytes(count, '\0');
      file->read(offset, bytes.data(), count);
      return bytes;
    });
    caffe2::serialize::PyTorchStreamReader zip(file);
    for (const std::string& name : zip.getAllRecords()) {
      if (name.empty() || name.ends_with('/')) continue;  // A folder.
      const auto [data, size] = zip.getRecord(name);
      checksums.check(name, internal::extend_crc32(0, data.get(), size));
    }
  } catch (const c10::Error& error) {
    TORCH_CHECK(false, "Cannot load \"", path, "\". ", error.msg());
  }
}

}  // namespace

void save(const torch::nn::Module& module, const std::string& path) {
  torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
  if (dynamic_cast<const internal::LoadPolicy*>(&module) == nullptr)
    internal::write_config(module, archive);
  module.save(archive);
  internal::replace_file(path, [&](internal::ByteSink write) {
    // LibTorch's writer ends the program if a write fails, so it is told that none did.
    archive.save_to([&](const void* bytes, size_t size) {
      write({static_cast<const char*>(bytes), size});
      return size;
    });
  });
}

void load(torch::nn::Module& module, const std::string& path, const CheckpointOptions& options) {
  check_checksums(path);
  torch::serialize::InputArchive archive;
  archive.load_from(path, torch::Device(torch::kCPU));  // Its own device may not exist here.
  internal::load_checked(module, archive, options.strict(), [&] { module.load(archive); });
}

std::optional<Config> saved_config(const std::string& path) {
  check_checksums(path);
  torch::serialize::InputArchive archive;
  archive.load_from(path, torch::Device(torch::kCPU));
  return read_config(archive);
}

namespace internal {

void write_config(const Module& module, torch::serialize::OutputArchive& archive) {
  archive.write(kAttribute, encode(config(module)));
}

void load_checked(Module& module, torch::serialize::InputArchive& archive, bool strict,
                  absl::FunctionRef<void()> load_weights) {
  const absl::Cleanup done = [compared = is_compared, loading = is_loading] {
    is_compared = compared;
    is_loading = loading;
  };
  if (const std::optional<Config> saved = is_compared ? std::nullopt : read_config(archive)) {
    compare(module, *saved, strict);
    is_compared = true;
  }
  if (std::exchange(is_loading, true)) return load_weights();
  load_whole(module, archive, strict, load_weights);
}

}  // namespace internal
}  // namespace torchtap
