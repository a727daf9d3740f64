load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "health_check",
    srcs = ["health_check.cc"],
    hdrs = ["health_check.h"],
    deps = [
        "//callbacks/recorders:recorder",
        "//hooks:register",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "nan_tracer",
    srcs = ["nan_tracer.cc"],
    hdrs = ["nan_tracer.h"],
    deps = [
        "//callbacks:state",
        "//callbacks/recorders:recorder",
        "//hooks:register",
        "//third_party:abseil",
    ],
)
