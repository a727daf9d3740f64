load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "health_check",
    srcs = [
        "health_check.cc",
        "internal/examination.cc",
        "internal/findings.cc",
        "internal/parameter_history.cc",
    ],
    hdrs = [
        "exam_plan.h",
        "health_check.h",
        "internal/examination.h",
        "internal/findings.h",
        "internal/parameter_history.h",
    ],
    deps = [
        ":rule",
        ":tracing",
        "//base:messages",
        "//base/libtorch:graph_watching",
        "//callbacks:callback",
        "//callbacks:torch_calls",
        "//callbacks/diagnosis/rules",
        "//callbacks/recorders:recorder",
        "//callbacks/run_record",
        "//callbacks/run_record:sample",
        "//hooks:call",
        "//hooks:register",
        "//records/stats",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:operator_path",
        "//tree:sheet",
    ],
)

torchtap_library(
    name = "nan_tracer",
    srcs = [
        "internal/nan_trail.cc",
        "nan_tracer.cc",
    ],
    hdrs = [
        "internal/nan_trail.h",
        "nan_tracer.h",
    ],
    deps = [
        ":tracing",
        "//base/libtorch:graph_watching",
        "//callbacks:state",
        "//callbacks/recorders:recorder",
        "//callbacks/run_record:sample",
        "//hooks:register",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "rule",
    srcs = [
        "rule.cc",
        "trace.cc",
    ],
    hdrs = [
        "health_limits.h",
        "plain_tensor.h",
        "rule.h",
        "trace.h",
    ],
    deps = [
        "//records:series",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "tracing",
    srcs = ["internal/tracing.cc"],
    hdrs = ["internal/tracing.h"],
    deps = [
        ":rule",
        "//base/libtorch:backward_pass",
        "//hooks/intercept:dispatch",
        "//hooks/intercept:operator_watch",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:snapshot",
    ],
)
