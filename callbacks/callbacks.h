// Training callbacks and recorders: everything in //callbacks. docs/callbacks.md is the manual.

#ifndef TORCHTAP_CALLBACKS_CALLBACKS_H_
#define TORCHTAP_CALLBACKS_CALLBACKS_H_

// IWYU pragma: begin_exports
#include "torchtap/callbacks/callback.h"
#include "torchtap/callbacks/callback_list.h"
#include "torchtap/callbacks/export/html.h"
#include "torchtap/callbacks/export/record_reader.h"
#include "torchtap/callbacks/export/record_writer.h"
#include "torchtap/callbacks/export/tensorboard_writer.h"
#include "torchtap/callbacks/overhead.h"
#include "torchtap/callbacks/progress_bar.h"
#include "torchtap/callbacks/recorders/health_check.h"
#include "torchtap/callbacks/recorders/hook_module.h"
#include "torchtap/callbacks/recorders/layer_timer.h"
#include "torchtap/callbacks/recorders/nan_tracer.h"
#include "torchtap/callbacks/recorders/parameter_recorder.h"
#include "torchtap/callbacks/stats/histogram.h"
#include "torchtap/callbacks/stats/tensor_stats.h"
#include "torchtap/callbacks/trainer.h"
#include "torchtap/hooks/hooks.h"
// IWYU pragma: end_exports

#endif  // TORCHTAP_CALLBACKS_CALLBACKS_H_
