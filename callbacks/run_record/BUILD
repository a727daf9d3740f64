load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "run_record",
    srcs = [
        "gradient_norm.cc",
        "joint_reduce.cc",
        "loop_metrics.cc",
        "measurements.cc",
        "outlets.cc",
        "run_facts.cc",
        "run_record.cc",
        "run_samples.cc",
        "sample.cc",
    ],
    hdrs = [
        "gradient_norm.h",
        "joint_reduce.h",
        "kept_values.h",
        "loop_metrics.h",
        "measurements.h",
        "outlets.h",
        "run_facts.h",
        "run_record.h",
        "sample.h",
    ],
    deps = [
        ":metric_log",
        ":setup",
        "//base:first_error",
        "//base:forks",
        "//base:version",
        "//base/libtorch",
        "//base/libtorch:optimizer_fields",
        "//callbacks:callback",
        "//callbacks:torch_calls",
        "//hooks:call",
        "//hooks:call_numbers",
        "//hooks/intercept:frame",
        "//records:series",
        "//records:step_record",
        "//records/stats",
        "//records/stats:on_device",
        "//records/stats:tally",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:selection",
    ],
)

torchtap_library(
    name = "metric_log",
    srcs = ["metric_log.cc"],
    hdrs = ["metric_log.h"],
    deps = [
        "//records:step_record",
        "//records/stats:on_device",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "setup",
    hdrs = ["setup.h"],
    deps = ["//records:step_record"],
)
