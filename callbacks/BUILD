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
        ":trainer",
        ":watch",
        "//callbacks/diagnosis:health_check",
        "//callbacks/diagnosis:nan_tracer",
        "//callbacks/recorders:hook_module",
        "//callbacks/recorders:layer_timer",
        "//callbacks/recorders:parameter_recorder",
        "//callbacks/stock:progress_bar",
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
    name = "trainer",
    srcs = ["trainer.cc"],
    hdrs = ["trainer.h"],
    deps = [
        ":callback_list",
        ":torch_calls",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "callback_list",
    srcs = [
        "callback_list.cc",
        "internal/loop.cc",
        "scopes.cc",
    ],
    hdrs = [
        "callback_list.h",
        "internal/loop.h",
        "internal/roster.h",
        "scopes.h",
    ],
    deps = [
        ":callback",
        ":first_step",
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
    name = "torch_calls",
    srcs = ["torch_calls.cc"],
    hdrs = ["torch_calls.h"],
    deps = [
        ":callback",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:eval_scope",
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
        "//callbacks/run_record:metric_log",
        "//records:phase",
        "//third_party:torch",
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
        "//base:text_table",
        "//callbacks/diagnosis:health_check",
        "//callbacks/recorders:hook_module",
        "//callbacks/recorders:parameter_recorder",
        "//callbacks/recorders:recorder",
        "//records/formats:frame_file",
        "//records/formats:record_file",
        "//records/formats:tensorboard",
        "//records/page",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)
