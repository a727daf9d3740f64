// Every include path of release 0.1, through the public targets alone.

#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

#include "torchtap/accessor/accessor.h"
#include "torchtap/accessor/functional_call.h"
#include "torchtap/accessor/members.h"
#include "torchtap/accessor/named_member_accessor.h"
#include "torchtap/accessor/submodule.h"
#include "torchtap/accessor/swap_guard.h"
#include "torchtap/accessor/swap_plan.h"
#include "torchtap/accessor/tensor_map.h"
#include "torchtap/callbacks/callback.h"
#include "torchtap/callbacks/callback_list.h"
#include "torchtap/callbacks/callbacks.h"
#include "torchtap/callbacks/context.h"
#include "torchtap/callbacks/distributed/ranks.h"
#include "torchtap/callbacks/export/html.h"
#include "torchtap/callbacks/export/record_reader.h"
#include "torchtap/callbacks/export/record_writer.h"
#include "torchtap/callbacks/export/tensorboard_writer.h"
#include "torchtap/callbacks/export/writer_options.h"
#include "torchtap/callbacks/overhead.h"
#include "torchtap/callbacks/phase.h"
#include "torchtap/callbacks/progress_bar.h"
#include "torchtap/callbacks/recorders/health_check.h"
#include "torchtap/callbacks/recorders/hook_module.h"
#include "torchtap/callbacks/recorders/layer_timer.h"
#include "torchtap/callbacks/recorders/nan_tracer.h"
#include "torchtap/callbacks/recorders/parameter_recorder.h"
#include "torchtap/callbacks/recorders/recorder.h"
#include "torchtap/callbacks/recorders/recorder_options.h"
#include "torchtap/callbacks/recorders/records.h"
#include "torchtap/callbacks/recorders/step_record.h"
#include "torchtap/callbacks/scopes.h"
#include "torchtap/callbacks/stats/histogram.h"
#include "torchtap/callbacks/stats/tensor_stats.h"
#include "torchtap/callbacks/trainer.h"
#include "torchtap/hooks/activation_cache.h"
#include "torchtap/hooks/call.h"
#include "torchtap/hooks/hook_handle.h"
#include "torchtap/hooks/hook_point.h"
#include "torchtap/hooks/hooked.h"
#include "torchtap/hooks/hooks.h"
#include "torchtap/hooks/model_hook.h"
#include "torchtap/hooks/module_tree.h"
#include "torchtap/hooks/path.h"
#include "torchtap/hooks/ready_made.h"
#include "torchtap/hooks/register.h"
#include "torchtap/hooks/resolve.h"
#include "torchtap/hooks/selection.h"
#include "torchtap/hooks/sheet.h"
#include "torchtap/hooks/state_manager.h"
#include "torchtap/hooks/stock_fields.h"
#include "torchtap/hooks/tensor_fields.h"
#include "torchtap/modules/checkpoint.h"
#include "torchtap/modules/checksum.h"
#include "torchtap/modules/config.h"
#include "torchtap/modules/devices.h"
#include "torchtap/modules/emodule.h"
#include "torchtap/modules/esequential.h"
#include "torchtap/modules/modules.h"
#include "torchtap/modules/summary.h"
#include "torchtap/modules/weight_norm.h"

namespace torchtap {
namespace {

TEST(Released, NamesFromMovedHeadersLink) {
  EXPECT_EQ(Path("a[0]").steps().size(), 2);
  EXPECT_EQ(summarize(at::ones({3})).count, 3);
  EXPECT_EQ(make_histogram(at::ones({3})).count(), 3);
  EXPECT_EQ(NanTracer().bad_steps(), 0);
}

}  // namespace
}  // namespace torchtap
