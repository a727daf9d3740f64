#include "torchtap/callbacks/recorders/recorder_options.h"

#include "torchtap/tree/resolve.h"

namespace torchtap::internal {

Selection select_with(const RecorderOptions::Selector& selector, torch::nn::Module& model,
                      const std::string& tag) {
  if (const auto* sheet = std::get_if<std::string>(&selector)) {
    return select(model, *sheet, SelectOptions().tag(tag));
  }
  const auto* given = std::get_if<Selection>(&selector);
  Selection selection = given != nullptr ? *given : std::get<2>(selector)(model);
  for (size_t i = 0; i < selection.size(); ++i) {
    const std::string path = selection.tree().path(selection.node(i));
    TORCH_CHECK(find_dotted(model, path) == selection[i].module,
                "The selection holds a module at '", path,
                "' that the run's model does not. Select from the run's model, as it is now.");
  }
  return selection;
}

}  // namespace torchtap::internal
