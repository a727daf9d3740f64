load("//tools:rules.bzl", "torchtap_library", "torchtap_text")

package(default_visibility = ["//:records_users"])

torchtap_library(
    name = "page",
    srcs = [
        "html.cc",
        "internal/packing.cc",
        "internal/verdict.cc",
        "page_writer.cc",
    ],
    hdrs = [
        "html.h",
        "internal/packing.h",
        "internal/verdict.h",
        "page_writer.h",
    ],
    deps = [
        ":script",
        ":style",
        ":template",
        "//base:forks",
        "//base:replace_file",
        "//base:signals",
        "//base:thread_time",
        "//base:whole_file",
        "//records:series",
        "//records:step_record",
        "//records/formats:frame_file",
        "//records/formats:text",
        "//third_party:abseil",
        "//third_party:c10",
        "//third_party:protobuf",
    ],
)

torchtap_library(
    name = "runs",
    srcs = ["runs.cc"],
    hdrs = ["runs.h"],
    deps = [
        ":page",
        "//records:compare",
        "//records/formats:follow",
        "//third_party:c10",
    ],
)

torchtap_text(
    name = "template",
    srcs = ["web/page.html"],
)

torchtap_text(
    name = "style",
    srcs = ["web/page.css"],
)

torchtap_text(
    name = "script",
    srcs = [":bundle"],
)

# The modules become one by losing their imports, so no two may use the same top-level name. Each
# comes after those that it imports.
genrule(
    name = "bundle",
    srcs = ["web/%s.js" % name for name in [
        "dom",
        "data",
        "state",
        "scales",
        "fields",
        "findings",
        "frame",
        "lines",
        "legend",
        "line_chart",
        "band_chart",
        "overview",
        "layer",
        "tree",
        "layer_map",
        "flow",
        "costs",
        "controls",
        "main",
    ]],
    outs = ["bundle.js"],
    cmd = "sed -e '/^import /{:a' -e '/;$$/!{N;ba' -e '};d;}' -e 's/^export //' $(SRCS) >$@",
)
