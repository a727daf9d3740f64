load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "hook_module",
    srcs = ["hook_module.cc"],
    hdrs = ["hook_module.h"],
    deps = [
        ":recorder",
        "//base:messages",
        "//base:text_table",
        "//hooks:register",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:operator_path",
    ],
)

torchtap_library(
    name = "parameter_recorder",
    srcs = ["parameter_recorder.cc"],
    hdrs = ["parameter_recorder.h"],
    deps = [
        ":recorder",
        "//base/libtorch:backward_pass",
        "//base/libtorch:leaf_observers",
    ],
)

torchtap_library(
    name = "layer_timer",
    srcs = ["layer_timer.cc"],
    hdrs = ["layer_timer.h"],
    deps = [
        ":recorder",
        "//base/libtorch:backward_pass",
        "//hooks:register",
        "//hooks/intercept:call_state",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "recorder",
    srcs = [
        "recorder.cc",
        "recorder_options.cc",
    ],
    hdrs = [
        "parameters.h",
        "recorder.h",
        "recorder_options.h",
        "sampler.h",
    ],
    deps = [
        ":probe",
        "//base:first_error",
        "//base:messages",
        "//base/libtorch:module_access",
        "//callbacks:callback",
        "//callbacks:state",
        "//callbacks/run_record",
        "//hooks:register",
        "//records:phase",
        "//records:series",
        "//records/stats",
        "//third_party:abseil",
        "//third_party:c10",
        "//tree:resolve",
        "//tree:selection",
    ],
)

torchtap_library(
    name = "probe",
    srcs = ["probe.cc"],
    hdrs = ["probe.h"],
    deps = [
        "//base/libtorch:backward_pass",
        "//callbacks/run_record:sample",
        "//third_party:c10",
    ],
)
