"""Keeps released include paths working, through headers that are generated from one table."""

load("@rules_cc//cc:defs.bzl", "cc_library")

# From each released path to the headers that now hold what it declared.
_MOVED = {
    "callbacks/export/html.h": ["records/page/html.h", "records/stats/summarize.h"],
    "callbacks/export/record_reader.h": ["records/formats/record_reader.h", "records/stats/summarize.h"],
    "callbacks/export/record_writer.h": ["records/formats/record_writer.h", "records/stats/summarize.h"],
    "callbacks/export/tensorboard_writer.h": ["records/formats/tensorboard_writer.h", "records/stats/summarize.h"],
    "callbacks/export/writer_options.h": ["records/formats/writer_options.h"],
    "callbacks/phase.h": ["records/phase.h"],
    "callbacks/progress_bar.h": ["callbacks/stock/progress_bar.h"],
    "callbacks/recorders/health_check.h": ["callbacks/diagnosis/health_check.h"],
    "callbacks/recorders/nan_tracer.h": ["callbacks/diagnosis/nan_tracer.h"],
    "callbacks/recorders/records.h": ["records/records.h", "records/stats/summarize.h"],
    "callbacks/recorders/step_record.h": ["records/reducer.h", "records/sink.h", "records/stats/summarize.h"],
    "callbacks/stats/histogram.h": ["records/stats/summarize.h"],
    "callbacks/stats/tensor_stats.h": ["records/stats/summarize.h"],
    "hooks/module_tree.h": ["tree/module_tree.h"],
    "hooks/path.h": ["tree/path.h"],
    "hooks/resolve.h": ["tree/resolve.h"],
    "hooks/selection.h": ["tree/selection.h"],
    "hooks/sheet.h": ["tree/sheet.h"],
}

def _forwarding_headers_impl(ctx):
    files = []
    for old, new in _MOVED.items():
        if old.startswith(ctx.label.package + "/"):
            files.append(ctx.actions.declare_file("moved/" + old))
            ctx.actions.write(files[-1], "".join(['#include "torchtap/%s"\n' % each for each in new]))
    return DefaultInfo(files = depset(files))

_forwarding_headers = rule(implementation = _forwarding_headers_impl)

def moved_headers(name):
    """A library of the forwarding headers for this package. Its user supplies what they include."""
    _forwarding_headers(name = name + "_files")
    cc_library(
        name = name,
        hdrs = [name + "_files"],
        include_prefix = "torchtap",
        strip_include_prefix = "moved",
    )
