load("//tools:rules.bzl", "torchtap_library", "torchtap_proto")

package(default_visibility = ["//:records_users"])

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
        "//records:series",
        "//records:step_record",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "tensorboard",
    srcs = ["tensorboard_writer.cc"],
    hdrs = ["tensorboard_writer.h"],
    deps = [
        ":event_proto",
        ":frame_file",
        "//records:step_record",
        "//third_party:abseil",
        "//third_party:c10",
        "//third_party:re2",
    ],
)

torchtap_library(
    name = "codec",
    srcs = ["codec.cc"],
    hdrs = ["codec.h"],
    deps = [
        ":record_proto",
        "//records:step_record",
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
        "//base:forks",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_proto(name = "record")

torchtap_proto(name = "event")

torchtap_library(
    name = "csv",
    srcs = ["csv.cc"],
    hdrs = ["csv.h"],
    deps = [
        ":filter",
        "//third_party:abseil",
        "//tree:operator_path",
    ],
)

torchtap_library(
    name = "filter",
    srcs = ["filter.cc"],
    hdrs = ["filter.h"],
    deps = [
        ":record_file",
        "//records:step_record",
        "//third_party:abseil",
        "//third_party:c10",
        "//tree:sheet",
    ],
)
