load("//tools:rules.bzl", "torchtap_library", "torchtap_proto")

package(default_visibility = ["//:records_users"])

torchtap_library(
    name = "record_file",
    srcs = [
        "codec.cc",
        "record_reader.cc",
        "record_writer.cc",
    ],
    hdrs = [
        "codec.h",
        "record_reader.h",
        "record_writer.h",
    ],
    deps = [
        ":frame_file",
        ":record_proto",
        "//base:messages",
        "//records:series",
        "//records:step_record",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "tensorboard",
    srcs = [
        "internal/event_folder.cc",
        "internal/events.cc",
        "tensorboard_writer.cc",
    ],
    hdrs = [
        "internal/event_folder.h",
        "internal/events.h",
        "internal/pooled_pass.h",
        "tensorboard_writer.h",
    ],
    deps = [
        ":event_proto",
        ":frame_file",
        ":text",
        "//base:forks",
        "//base:replace_file",
        "//base:text_table",
        "//records:step_record",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "frame_file",
    srcs = [
        "internal/frame_file.cc",
        "internal/frame_output.cc",
        "internal/framing.cc",
        "run_folder.cc",
    ],
    hdrs = [
        "internal/frame_file.h",
        "internal/frame_output.h",
        "internal/framing.h",
        "run_folder.h",
        "writer_options.h",
    ],
    deps = [
        "//base:forks",
        "//base:messages",
        "//base:signals",
        "//base:thread_time",
        "//records:step_record",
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
        "//base:messages",
        "//records:step_record",
        "//third_party:abseil",
        "//third_party:c10",
        "//tree:sheet",
    ],
)

torchtap_library(
    name = "json_lines",
    srcs = ["json_lines.cc"],
    hdrs = ["json_lines.h"],
    deps = [
        ":filter",
        ":text",
        "//third_party:abseil",
        "//tree:operator_path",
    ],
)

torchtap_library(
    name = "follow",
    srcs = ["follow.cc"],
    hdrs = ["follow.h"],
    deps = [
        ":frame_file",
        ":record_file",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    deps = [
        "//third_party:abseil",
        "//third_party:re2",
    ],
)
