load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "diagnosis",
    srcs = [
        "health_check.cc",
        "internal/examination.cc",
        "internal/findings.cc",
        "internal/nan_trail.cc",
        "internal/parameter_history.cc",
        "internal/tracing.cc",
        "nan_tracer.cc",
    ],
    hdrs = [
        "exam_plan.h",
        "health_check.h",
        "internal/examination.h",
        "internal/findings.h",
        "internal/nan_trail.h",
        "internal/parameter_history.h",
        "internal/tracing.h",
        "nan_tracer.h",
    ],
    deps = [
        ":rule",
        "//base:messages",
        "//base/libtorch",
        "//callbacks:callback",
        "//callbacks:torch_calls",
        "//callbacks/diagnosis/rules",
        "//callbacks/recorders",
        "//callbacks/run_record",
        "//hooks:call",
        "//hooks:register",
        "//hooks/intercept:dispatch",
        "//hooks/intercept:operator_watch",
        "//records/stats",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:operator_path",
        "//tree:selection",
        "//tree:sheet",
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
        "median.h",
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
