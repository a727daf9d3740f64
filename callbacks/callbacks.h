// Training callbacks and recorders: everything in //callbacks. docs/callbacks.md is the manual.

#ifndef TORCHTAP_CALLBACKS_CALLBACKS_H_
#define TORCHTAP_CALLBACKS_CALLBACKS_H_

// IWYU pragma: begin_exports
#include "torchtap/callbacks/callback.h"
#include "torchtap/callbacks/callback_list.h"
#include "torchtap/callbacks/checkpoints/checkpointer.h"
#include "torchtap/callbacks/diagnosis/health_check.h"
#include "torchtap/callbacks/diagnosis/nan_tracer.h"
#include "torchtap/callbacks/overhead.h"
#include "torchtap/callbacks/recorders/hook_module.h"
#include "torchtap/callbacks/recorders/layer_timer.h"
#include "torchtap/callbacks/recorders/parameter_recorder.h"
#include "torchtap/callbacks/state.h"
#include "torchtap/callbacks/stock/clipping.h"
#include "torchtap/callbacks/stock/early_stopping.h"
#include "torchtap/callbacks/stock/freeze.h"
#include "torchtap/callbacks/stock/progress_bar.h"
#include "torchtap/callbacks/stock/schedules.h"
#include "torchtap/callbacks/stock/weight_average.h"
#include "torchtap/callbacks/trainer.h"
#include "torchtap/callbacks/watch.h"
#include "torchtap/hooks/hooks.h"
#include "torchtap/records/formats/record_reader.h"
#include "torchtap/records/formats/record_writer.h"
#include "torchtap/records/formats/tensorboard_writer.h"
#include "torchtap/records/page/html.h"
#include "torchtap/records/stats/summarize.h"
// IWYU pragma: end_exports

#endif  // TORCHTAP_CALLBACKS_CALLBACKS_H_
