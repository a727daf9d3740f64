load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "progress_bar",
    srcs = ["progress_bar.cc"],
    hdrs = ["progress_bar.h"],
    deps = [
        "//base:text_table",
        "//callbacks:callback",
        "//callbacks/run_record",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "monitor",
    srcs = ["monitor.cc"],
    hdrs = ["monitor.h"],
    deps = [
        "//base:class_name",
        "//callbacks:callback",
        "//callbacks:state",
        "//callbacks/run_record",
        "//records:phase",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "early_stopping",
    hdrs = ["early_stopping.h"],
    deps = [
        ":monitor",
        "//callbacks:callback",
        "//callbacks:state",
    ],
)

torchtap_library(
    name = "clipping",
    srcs = ["clipping.cc"],
    hdrs = ["clipping.h"],
    deps = [
        "//base:class_name",
        "//callbacks:callback",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "schedules",
    srcs = ["schedules.cc"],
    hdrs = ["schedules.h"],
    deps = [
        ":monitor",
        "//callbacks:callback",
        "//callbacks:named",
        "//callbacks:state",
        "//callbacks:torch_calls",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "weight_average",
    srcs = ["weight_average.cc"],
    hdrs = ["weight_average.h"],
    deps = [
        "//accessor:named_member_accessor",
        "//accessor:swap_guard",
        "//accessor:tensor_map",
        "//callbacks:callback",
        "//callbacks:named",
        "//callbacks:state",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "freeze",
    srcs = ["freeze.cc"],
    hdrs = ["freeze.h"],
    deps = [
        "//base/libtorch:module_access",
        "//callbacks:callback",
        "//callbacks/recorders:recorder",
        "//third_party:torch",
    ],
)
