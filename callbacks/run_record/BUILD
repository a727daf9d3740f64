load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "collector",
    srcs = ["collector.cc"],
    hdrs = ["collector.h"],
    deps = [
        "//records:step_record",
        "//records/stats",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
