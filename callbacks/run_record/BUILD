load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "gradient_norm",
    srcs = ["gradient_norm.cc"],
    hdrs = ["gradient_norm.h"],
    deps = [
        ":metric_log",
        "//base/libtorch:leaf_observers",
        "//records/stats",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "joint_reduce",
    srcs = ["joint_reduce.cc"],
    hdrs = ["joint_reduce.h"],
    deps = ["//records:step_record"],
)

torchtap_library(
    name = "loop_metrics",
    srcs = ["loop_metrics.cc"],
    hdrs = ["loop_metrics.h"],
    deps = [
        ":gradient_norm",
        ":metric_log",
        "//callbacks:callback",
        "//callbacks:torch_calls",
        "//records/stats:collector",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "measurements",
    srcs = ["measurements.cc"],
    hdrs = ["measurements.h"],
    deps = [
        "//records:step_record",
        "//records/stats:collector",
        "//records/stats:tally",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "metric_log",
    srcs = ["metric_log.cc"],
    hdrs = ["metric_log.h"],
    deps = [
        "//records:step_record",
        "//records/stats:collector",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "outlets",
    srcs = ["outlets.cc"],
    hdrs = ["outlets.h"],
    deps = [
        "//base:first_error",
        "//base:forks",
        "//records:step_record",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "run_facts",
    srcs = ["run_facts.cc"],
    hdrs = ["run_facts.h"],
    deps = [
        "//base:version",
        "//base/libtorch:module_access",
        "//base/libtorch:optimizer_fields",
        "//callbacks:callback",
        "//callbacks:torch_calls",
        "//records:step_record",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "run_record",
    srcs = [
        "run_record.cc",
        "run_samples.cc",
    ],
    hdrs = ["run_record.h"],
    deps = [
        ":joint_reduce",
        ":loop_metrics",
        ":measurements",
        ":metric_log",
        ":outlets",
        ":run_facts",
        ":sample",
        ":setup",
        "//base:first_error",
        "//callbacks:callback",
        "//records:series",
        "//records/stats:collector",
        "//third_party:abseil",
        "//tree:snapshot",
    ],
)

torchtap_library(
    name = "sample",
    srcs = ["sample.cc"],
    hdrs = ["sample.h"],
    deps = [
        ":kept_values",
        ":measurements",
        "//hooks:call",
        "//hooks:call_numbers",
        "//hooks/intercept:call_state",
        "//records:step_record",
        "//records/stats",
        "//records/stats:collector",
        "//records/stats:on_device",
        "//records/stats:tally",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "setup",
    hdrs = ["setup.h"],
    deps = ["//records:step_record"],
)

torchtap_library(
    name = "kept_values",
    hdrs = ["kept_values.h"],
    deps = [
        "//records:step_record",
        "//third_party:abseil",
    ],
)
