load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = [
    "//benchmarks:__pkg__",
    "//callbacks:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__pkg__",
])

torchtap_library(
    name = "hook_module",
    srcs = ["hook_module.cc"],
    hdrs = ["hook_module.h"],
    deps = [
        ":recorder",
        "//hooks:messages",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "parameter_recorder",
    srcs = ["parameter_recorder.cc"],
    hdrs = ["parameter_recorder.h"],
    deps = [
        ":recorder",
        "//hooks:gradient_tap",
    ],
)

torchtap_library(
    name = "nan_tracer",
    srcs = ["nan_tracer.cc"],
    hdrs = ["nan_tracer.h"],
    deps = [
        ":recorder",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "health_check",
    srcs = ["health_check.cc"],
    hdrs = ["health_check.h"],
    deps = [
        ":recorder",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "layer_timer",
    srcs = ["layer_timer.cc"],
    hdrs = ["layer_timer.h"],
    deps = [
        ":recorder",
        "//callbacks:torch_calls",
    ],
)

torchtap_library(
    name = "recorder",
    srcs = [
        "internal/collector.cc",
        "recorder.cc",
    ],
    hdrs = [
        "internal/collector.h",
        "internal/parameters.h",
        "internal/sampler.h",
        "recorder.h",
        "recorder_options.h",
    ],
    deps = [
        ":records",
        "//callbacks:callback",
        "//callbacks/stats",
        "//hooks:messages",
        "//hooks:module_access",
        "//hooks:register",
        "//hooks:selection",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "records",
    srcs = [
        "internal/store.cc",
        "records.cc",
        "table.cc",
    ],
    hdrs = [
        "internal/store.h",
        "records.h",
        "step_record.h",
    ],
    deps = [
        "//callbacks:phase",
        "//callbacks/stats",
        "//hooks:messages",
        "//hooks:sheet",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
