load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:callbacks_users"])

torchtap_library(
    name = "watch",
    srcs = [
        "internal/tolerant_sink.cc",
        "watch.cc",
    ],
    hdrs = [
        "internal/lazy_sinks.h",
        "internal/tolerant_sink.h",
        "watch.h",
    ],
    deps = [
        "//base:messages",
        "//base:text_table",
        "//base/libtorch",
        "//callbacks/diagnosis",
        "//callbacks/loop",
        "//callbacks/recorders",
        "//callbacks/recording",
        "//records:step_record",
        "//records/formats:frame_file",
        "//records/formats:record_file",
        "//records/formats:tensorboard",
        "//records/page",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)
