load("//tools:rules.bzl", "torchtap_library", "torchtap_proto")

package(default_visibility = [
    "//benchmarks:__pkg__",
    "//callbacks:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__pkg__",
])

torchtap_library(
    name = "record_file",
    srcs = [
        "record_reader.cc",
        "record_writer.cc",
    ],
    hdrs = [
        "record_reader.h",
        "record_writer.h",
    ],
    deps = [
        ":codec",
        ":frame_file",
        "//callbacks/recorders:records",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "tensorboard",
    srcs = ["tensorboard_writer.cc"],
    hdrs = ["tensorboard_writer.h"],
    deps = [
        ":event_proto",
        ":frame_file",
        ":values",
        "//callbacks/recorders:records",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "html",
    srcs = [
        "html.cc",
        "internal/charts.cc",
        "internal/svg.cc",
    ],
    hdrs = [
        "html.h",
        "internal/charts.h",
        "internal/svg.h",
    ],
    deps = [
        "//callbacks/recorders:records",
        "//hooks:messages",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "frame_file",
    srcs = [
        "internal/frame_file.cc",
        "internal/framing.cc",
    ],
    hdrs = [
        "internal/frame_file.h",
        "internal/framing.h",
        "writer_options.h",
    ],
    deps = [
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "codec",
    srcs = ["internal/codec.cc"],
    hdrs = ["internal/codec.h"],
    deps = [
        ":record_proto",
        "//callbacks/recorders:records",
    ],
)

torchtap_library(
    name = "values",
    hdrs = ["internal/values.h"],
    deps = [
        "//callbacks/recorders:records",
        "//third_party:abseil",
    ],
)

torchtap_proto(name = "record")

torchtap_proto(name = "event")
