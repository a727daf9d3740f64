load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = [
    "//benchmarks:__pkg__",
    "//callbacks:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__pkg__",
])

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
        ":overhead",
        ":progress_bar",
        ":trainer",
        "//callbacks/export:html",
        "//callbacks/export:record_file",
        "//callbacks/export:tensorboard",
        "//callbacks/recorders:health_check",
        "//callbacks/recorders:hook_module",
        "//callbacks/recorders:layer_timer",
        "//callbacks/recorders:nan_tracer",
        "//callbacks/recorders:parameter_recorder",
        "//hooks:core",
    ],
)

torchtap_library(
    name = "overhead",
    srcs = ["overhead.cc"],
    hdrs = ["overhead.h"],
    deps = [
        ":callback_list",
        "//third_party:abseil",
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
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "progress_bar",
    srcs = ["progress_bar.cc"],
    hdrs = ["progress_bar.h"],
    deps = [
        ":callback",
        "//third_party:abseil",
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
        ":torch_calls",
        "//hooks:messages",
        "//hooks:module_access",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "torch_calls",
    srcs = ["internal/torch_calls.cc"],
    hdrs = ["internal/torch_calls.h"],
    deps = [
        ":callback",
        "//hooks:eval_scope",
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
        ":phase",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "phase",
    hdrs = ["phase.h"],
)
