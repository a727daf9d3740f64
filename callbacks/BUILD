load("//tools:moved_headers.bzl", "moved_headers")
load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "callbacks",
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        "//hooks",
    ],
)

# The same API on //hooks:core, without interposition.
torchtap_library(
    name = "core",
    hdrs = ["callbacks.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":callback",
        ":callback_list",
        ":moved_headers",  # The released include paths.
        ":overhead",
        ":state",
        ":trainer",
        ":watch",
        "//callbacks/checkpoints:checkpointer",
        "//callbacks/diagnosis:health_check",
        "//callbacks/diagnosis:nan_tracer",
        "//callbacks/recorders:hook_module",
        "//callbacks/recorders:layer_timer",
        "//callbacks/recorders:parameter_recorder",
        "//callbacks/stock:clipping",
        "//callbacks/stock:early_stopping",
        "//callbacks/stock:freeze",
        "//callbacks/stock:progress_bar",
        "//callbacks/stock:schedules",
        "//callbacks/stock:weight_average",
        "//hooks:core",
        "//records/formats:record_file",
        "//records/formats:tensorboard",
        "//records/page",
        "//records/stats",
    ],
)

moved_headers(name = "moved_headers")

torchtap_library(
    name = "overhead",
    srcs = ["overhead.cc"],
    hdrs = ["overhead.h"],
    deps = [
        ":callback_list",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "first_step",
    hdrs = ["first_step.h"],
)

torchtap_library(
    name = "watch",
    srcs = ["watch.cc"],
    hdrs = ["watch.h"],
    deps = [
        ":callback_list",
        ":torch_calls",
        "//base:text_table",
        "//callbacks/diagnosis:health_check",
        "//callbacks/recorders:hook_module",
        "//callbacks/recorders:parameter_recorder",
        "//callbacks/recorders:recorder",
        "//records/formats:frame_file",
        "//records/formats:record_file",
        "//records/formats:tensorboard",
        "//records/page:writer",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "named",
    hdrs = ["named.h"],
)

torchtap_library(
    name = "state",
    srcs = ["state.cc"],
    hdrs = ["state.h"],
    deps = [
        "//base:messages",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "generators",
    srcs = ["generators.cc"],
    hdrs = ["generators.h"],
    deps = ["//third_party:torch"],
)

torchtap_library(
    name = "torch_calls",
    srcs = ["torch_calls.cc"],
    hdrs = ["torch_calls.h"],
    deps = [
        ":named",
        "//third_party:torch",
        "//tree:eval_scope",
    ],
)

torchtap_library(
    name = "step_account",
    srcs = ["step_account.cc"],
    hdrs = ["step_account.h"],
    deps = [
        ":named",
        ":state",
        ":torch_calls",
        "//base/libtorch:module_access",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "callback",
    srcs = ["context.cc"],
    hdrs = [
        "callback.h",
        "context.h",
    ],
    deps = [
        ":step_account",
        "//base:messages",
        "//base/libtorch:module_access",
        "//callbacks/run_record:metric_log",
        "//records:phase",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "callback_list",
    srcs = [
        "callback_list.cc",
        "internal/loop.cc",
        "resumption.cc",
        "scopes.cc",
    ],
    hdrs = [
        "callback_list.h",
        "internal/loop.h",
        "internal/roster.h",
        "resumption.h",
        "scopes.h",
    ],
    deps = [
        ":callback",
        ":first_step",
        ":state",
        ":torch_calls",
        "//base:messages",
        "//base/libtorch:module_access",
        "//callbacks/run_record",
        "//callbacks/run_record:setup",
        "//records:series",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "trainer",
    srcs = ["trainer.cc"],
    hdrs = [
        "batches.h",
        "trainer.h",
    ],
    deps = [
        ":callback_list",
        ":generators",
        ":torch_calls",
        "//base/libtorch:loader_access",
        "//records/stats:collector",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
