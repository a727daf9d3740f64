load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "recorders",
    srcs = [
        "hook_module.cc",
        "layer_timer.cc",
        "parameter_recorder.cc",
        "probe.cc",
        "recorder.cc",
        "recorder_options.cc",
    ],
    hdrs = [
        "hook_module.h",
        "layer_timer.h",
        "parameter_recorder.h",
        "parameters.h",
        "probe.h",
        "recorder.h",
        "recorder_options.h",
        "sampler.h",
    ],
    deps = [
        "//base:first_error",
        "//base:messages",
        "//base:text_table",
        "//base/libtorch",
        "//callbacks:callback",
        "//callbacks:torch_calls",
        "//callbacks/run_record",
        "//hooks:register",
        "//hooks/intercept:frame",
        "//records:phase",
        "//records:series",
        "//records/stats",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:operator_path",
        "//tree:selection",
    ],
)
