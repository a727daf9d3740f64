// docs/record-format.md has the format.

#include "torchtap/modules/python/reference.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "torchtap/modules/python/internal/keys.h"
#include "torchtap/modules/python/state_dict.h"

namespace torchtap {

ReferenceRun read_reference(const std::filesystem::path& path) {
  const TensorMap tensors = read_state_dict(path);
  const at::Tensor* index = tensors.find("torchtap_reference_v1");
  TORCH_CHECK(index != nullptr && index->scalar_type() == at::kByte, path,
              " is no reference that this version of torchtap can read. Write it with this "
              "version's record_reference.py.");
  const at::Tensor bytes = index->contiguous();
  ReferenceRun run;
  for (const std::string_view line : absl::StrSplit(
           std::string_view(static_cast<const char*>(bytes.const_data_ptr()), bytes.numel()),
           '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, '\t');
    const auto check = [&](bool holds) {
      TORCH_CHECK(holds, path, " is damaged, at '", line.substr(0, 100), "'. Record it again.");
    };
    const auto tensor = [&](const std::string& key) {
      check(tensors.contains(key));
      return tensors[key];
    };
    check(fields.size() == 4);
    const std::string &kind = fields[0], &name = fields[1], &first = fields[2], &second = fields[3];
    if (kind == "run") {
      run.has_gradients = first == "1";
      run.is_from_device = second == "1";
    } else if (kind == "layer") {
      run.layers[name] = {first, second == "1"};
    } else if (kind == "option") {
      run.layers[name].options[first] = second;
    } else if (kind == "state") {
      run.state[internal::canonical(name)] = tensor(first);
    } else if (kind == "call") {
      int parent = 0;
      check(absl::SimpleAtoi(first, &parent) && parent < std::ssize(run.calls) &&
            (run.calls.empty() ? name.empty() : parent >= 0));
      run.calls.push_back({.path = name, .parent = parent, .is_random = second == "1"});
    } else {
      check(!run.calls.empty() && (kind == "input" || kind == "output" || kind == "gradient"));
      ReferenceRun::Call& call = run.calls.back();
      if (kind == "gradient") call.gradients[internal::canonical(name)] = tensor(first);
      if (kind != "gradient")
        (kind == "input" ? call.inputs : call.outputs).push_back(tensor(first));
    }
  }
  return run;
}

}  // namespace torchtap
