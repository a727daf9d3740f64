#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "torchtap/callbacks/callbacks.h"
#include "torchtap/records/compare.h"
#include "torchtap/records/formats/csv.h"
#include "torchtap/records/page/page_writer.h"
#include "torchtap/records/store.h"
#include "torchtap/tests/fuzz/records.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

const ModuleTree kTree = {{{"", "Net"}, {"=fc<b>", "Linear", 0, 1}}};

std::shared_ptr<StepRecord> record_of(int64_t step, double mean) {
  return std::make_shared<StepRecord>(
      StepRecord{.step = step,
                 .summaries = {{{.node = 1},
                                {4, mean, 2, -3, 5, 6, 1, 0, 0},
                                Histogram{{{-513, 1}, {0, 1}, {518, 2}}, 0}}},
                 .scalars = {{{1, Direction::kBackward, 0, 0, "own"}, 0.5}},
                 .findings = {{"dead", "=fc<b>", Direction::kForward, step, "<script>", 1}}});
}

std::string contents(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

RecordReader reader_of(const std::string& bytes) {
  return {std::make_unique<std::istringstream>(bytes), "bytes"};
}

int count_records(RecordReader& reader) {
  int count = 0;
  while (const auto record = reader.next()) EXPECT_EQ(record->step, count++);
  return count;
}

class RecordFile : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::remove(path_); }
  std::string written(const std::vector<double>& means) {
    std::filesystem::remove(path_);
    RecordWriter writer(path_);
    int64_t step = writer.start(kTree);
    for (const double mean : means) writer.write(record_of(step++, mean));
    writer.finish(step);
    return contents(path_);
  }

  const std::filesystem::path path_ = ::testing::TempDir() + "/out/run.ttrec";
};

TEST_F(RecordFile, AVersionOneFileReadsWhole) {
  RecordReader reader("tests/callbacks/testdata/version1.ttrec");
  EXPECT_EQ(reader.tree().nodes, kTree.nodes);
  for (int step = 0; step < 3; ++step) {
    const StepRecord record = reader.next().value();
    const auto expected = record_of(step, step + 1);
    EXPECT_EQ(record.summaries.at(0).stats.values(), expected->summaries[0].stats.values());
    EXPECT_EQ(record.summaries.at(0).histogram, expected->summaries[0].histogram);
    EXPECT_EQ(internal::encode(record), internal::encode(*expected));
  }
  EXPECT_FALSE(reader.next() || reader.damage());
}

TEST_F(RecordFile, CutOrChangedAtAnyByteGivesWhatCameBefore) {
  const std::string whole = written({1, 2, 3});
  const size_t header = internal::encode(kTree).size() + internal::kFrameOverhead;
  std::vector<size_t> ends = {header};
  for (int i = 0; i < 3; ++i)
    ends.push_back(ends.back() + internal::encode(*record_of(i, 1)).size() +
                   internal::kFrameOverhead);
  for (size_t at = 0; at < whole.size(); ++at) {
    const auto frames = std::ranges::upper_bound(ends, at) - ends.begin();
    RecordReader cut = reader_of(whole.substr(0, at));
    EXPECT_EQ(count_records(cut), std::max<int64_t>(frames - 1, 0));
    std::string changed = whole;
    changed[at] ^= 4;
    if (at < header) {
      EXPECT_ERROR(reader_of(changed), "offset 0");
      continue;
    }
    RecordReader corrupt = reader_of(changed);
    EXPECT_EQ(count_records(corrupt), frames - 1);
    EXPECT_EQ(corrupt.damage().value().offset, ends[frames - 1]);
  }
}

TEST_F(RecordFile, EveryFlushedRecordSurvivesAKill) {
  std::array<int, 2> pipe_ends{};
  ASSERT_EQ(pipe(pipe_ends.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    RecordWriter writer(path_, WriterOptions().max_queued(4));
    writer.start(kTree);
    for (int step = 0; step < 10000000; ++step) {
      writer.write(record_of(step, 1));
      if (step != 99) continue;
      writer.flush();
      ::close(pipe_ends[1]);
    }
    _exit(0);
  }
  ::close(pipe_ends[1]);
  char byte = 0;
  ASSERT_EQ(read(pipe_ends[0], &byte, 1), 0);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  RecordReader reader(path_);
  EXPECT_GE(count_records(reader), 100);
}

TEST_F(RecordFile, AResumedRunContinuesItsStepsPastATornEnd) {
  nn::Linear net = scale_by(2);
  for (int runs = 0; runs < 2; ++runs) {
    CallbackList list;
    list.add<HookModule>().add_sink(std::make_shared<RecordWriter>(path_));
    auto run = list.run(*net, RunOptions().first_step(5 * runs));
    for (int i = 0; i < 5; ++i) run.batch().forward([&] { net(floats({1})); });
    run.end();
    std::ofstream(path_, std::ios::app) << "torn";
  }
  std::vector<int64_t> steps;
  for (const Point& p : RecordReader(path_).load().series("", Direction::kForward, "mean"))
    steps.push_back(p.step);
  EXPECT_THAT(steps, ElementsAre(0, 3, 5, 8));
  std::ofstream(path_) << "notes";
  RecordWriter writer(path_);
  writer.start(kTree);
  writer.rewind(3);
  EXPECT_EQ(contents(path_.parent_path() / "earlier-1/run.ttrec"), "notes");
}

TEST_F(RecordFile, AFullDiskOrABadFolderIsAClearError) {
  written({});
  EXPECT_ERROR(RecordWriter(path_ / "below_a_file").start(kTree), "Cannot create the folder");
  RecordWriter writer(path_);
  writer.start(kTree);
  EXPECT_ERROR(RecordWriter(path_).start(kTree), "Another writer");
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small = {1000, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  for (int step = 0; step < 50; ++step) writer.write(record_of(step, 1));
  const auto result = throws([&] { writer.flush(); }, {"Cannot write to", "too large"});
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_TRUE(result);
  RecordReader reader(path_);
  EXPECT_GT(count_records(reader), 3);
  EXPECT_FALSE(reader.damage());
}

TEST_F(RecordFile, RefusesNewerVersionsAndAbsurdLengths) {
  std::string newer;
  internal::append_frame("\x0a\x02\x08\x02", newer);
  EXPECT_ERROR(reader_of(newer), "format version 2");
  // A length of 2^40, with its right checksum, taken from a frame that has it as its payload.
  std::string length;
  internal::append_frame(std::string("\0\0\0\0\0\1\0\0", 8), length);
  RecordReader reader = reader_of(written({}) + length.substr(12));
  EXPECT_FALSE(reader.next());
  EXPECT_THAT(reader.damage().value().message, HasSubstr("over 64 MiB"));
}

TEST(Reader, AcceptsOrRefusesSeededNoise) {
  std::mt19937 random(3);
  int drawn = 0;
  for (int i = 0; i < 1500; ++i) {
    std::string bytes = i % 4 == 0 ? internal::encode(kTree) : internal::encode(*record_of(1, 1));
    for (int n = 0; n < 2; ++n) bytes[random() % bytes.size()] = static_cast<char>(random());
    drawn += check_reader(bytes);
  }
  EXPECT_GT(drawn, 100);
}

TEST(Reader, AcceptsOrRefusesSeededNoiseInMetricsAndSettings) {
  const RunSettings settings = {{"key", "value"}};
  const MetricRecord metrics = {3, Phase::kTrain, {{"loss", 1}, {"x", 2}}};
  std::mt19937 random(6);
  int drawn = 0;
  for (int i = 0; i < 500; ++i) {
    std::string bytes = i % 4 == 0 ? internal::encode(settings) : internal::encode(metrics);
    bytes[random() % bytes.size()] = static_cast<char>(random());
    drawn += check_reader(bytes);
  }
  EXPECT_GT(drawn, 100);
}

TEST_F(RecordFile, BecomesCsvWhoseNamesStayText) {
  RecordReader reader = reader_of(written({1, 2, 3}));
  std::ostringstream csv;
  write_csv(reader, "Linear", parse_steps(" 1 : 2 "), csv);
  EXPECT_THAT(csv.str(),
              HasSubstr("value\n1,train,\"'=fc<b>\",\"Linear\",forward,0,0,\"mean\",2\n"));
  EXPECT_EQ(std::ranges::count(csv.str(), '\n'), 11);
  EXPECT_ERROR(parse_steps("1-2"), "FROM:UNTIL");
}

TEST_F(RecordFile, ComparesTwoRuns) {
  const auto compare = [&](double tolerance, const std::string& steps) {
    RecordReader a = reader_of(written({1, 2, 3}));
    RecordReader b = reader_of(written({1, 2.1, 4}));
    return first_divergence(a, b, "", parse_steps(steps), tolerance).value_or("none");
  };
  EXPECT_THAT(compare(0, ""), HasSubstr("step 1, in '=fc<b>': its forward mean is 2 against 2.1"));
  EXPECT_EQ(compare(0.1, ":2"), "none");
  EXPECT_ERROR(compare(0, "9:"), "nothing was compared");
}

TEST_F(RecordFile, BecomesAPageWhoseNamesStayText) {
  const Records records = reader_of(written({1, 2, 3})).load();
  const std::string html = to_html(records, PlotOptions().fields({"own"}).from_step(1));
  EXPECT_THAT(html, HasSubstr(R"("first":1,"last":2,"fields":["","own"])"));
  EXPECT_THAT(html, HasSubstr("<td>=fc&lt;b&gt;<td>Linear<td>2<td>-<td>0.5"));
  for (const char* absent : {"<b>", "<script>", "fwd mean", "http:", "https:"})
    EXPECT_EQ(html.find(absent), std::string::npos) << absent;
  EXPECT_ERROR(to_html(records, PlotOptions().fields({"ownn"})), "'own'");
  EXPECT_ERROR(to_html(records, PlotOptions().from_step(3)), "nothing to plot");
}

TEST_F(RecordFile, APageGetsItsFolderAndOutlastsAFullDisk) {
  const Records records = reader_of(written({1, 2, 3})).load();
  const std::filesystem::path page = path_.parent_path() / "new/folder/page.html";
  write_html(page, records);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small = {1000, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto result =
      throws([&] { write_html(page, records, PlotOptions().title("new")); }, {"too large"});
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_TRUE(result);
  EXPECT_EQ(contents(page), to_html(records));
}

TEST(Table, MarksAValueFromAnEarlierStep) {
  const auto store = std::make_shared<internal::Store>(kTree, size_t{1} << 20);
  store->add(StepRecord{.step = 700, .summaries = {{{1, Direction::kBackward}, {4, 9}}}});
  store->add(StepRecord{.step = 701, .summaries = {{{1}, {4, 5}}}});
  EXPECT_THAT(c10::str(Records(store)),
              ::testing::ContainsRegex("Linear +701 +5( +nan){3} +9@700 "));
}

TEST(TensorBoard, AResumedRunKeepsTheFindingsOfTheValidationBeforeIt) {
  const auto out = std::filesystem::path(::testing::TempDir()) / "resumed findings";
  const nn::Linear net(1, 1);
  for (const bool resumes : {false, true}) {
    TensorBoardWriter writer(out);
    writer.start(select_all(*net.ptr()).tree());
    if (resumes) writer.rewind(5);
    writer.write_settings({{"a", "b"}});
    for (const Phase phase : {Phase::kValidation, Phase::kTrain}) {
      const Finding finding = {
          .kind = "dead", .path = "", .step = 5, .message = c10::str("seen in ", name_of(phase))};
      if (!resumes)
        writer.write(std::make_shared<StepRecord>(
            StepRecord{.step = 5, .phase = phase, .findings = {finding}}));
    }
    writer.finish(6);
  }
  std::string events;
  for (const auto& file : std::filesystem::directory_iterator(out)) events += contents(file);
  EXPECT_THAT(events, HasSubstr("seen in validation"));
  EXPECT_THAT(events, ::testing::Not(HasSubstr("seen in train")));
}

TEST(Page, SaysHowTheRunIsDoingAndWhatWasChecked) {
  const std::filesystem::path out = ::testing::TempDir() + "/states";
  const auto state_of = [](const std::filesystem::path& file) {
    RecordReader reader(file);
    reader.load();
    return reader.state();
  };
  nn::Linear net = scale_by(2);
  {
    auto run = watch(*net, out);
    run.batch().log("loss", 1);
    EXPECT_EQ(state_of(out / "run.ttrec"), RunState::kRunning);
    std::filesystem::copy(out / "run.ttrec", out / "killed.ttrec");
  }
  EXPECT_EQ(state_of(out / "killed.ttrec"), RunState::kKilled);
  EXPECT_EQ(state_of(out / "run.ttrec"), RunState::kFinished);
  EXPECT_THAT(contents(out / "report.html"),
              ::testing::ContainsRegex("has finished. The last step shown is 0. [^<]*</strong> No "
                                       "findings. The health check has"));
  const auto fail = [&] {
    auto run = watch(*net, out, WatchOptions().health(false));
    run.batch().log("loss", 1);
    throw std::runtime_error("planned");
  };
  EXPECT_ERROR(fail(), "planned");
  EXPECT_EQ(state_of(out / "run.ttrec"), RunState::kFailed);
  EXPECT_EQ(state_of("tests/callbacks/testdata/version1_4.ttrec"), RunState::kFailed);
  for (const char* text :
       {"died of an error", "not say that anything was checked", "both.html . earlier-1<"})
    EXPECT_THAT(contents(out / "report.html"), HasSubstr(text));
}

TEST(Page, IsWrittenAgainAfterAFailure) {
  const std::filesystem::path page = ::testing::TempDir() + "/again/report.html";
  const auto store = std::make_shared<internal::Store>(kTree, size_t{1} << 20);
  store->add(StepRecord{.summaries = {{{1}, {4, 5}}}});
  int loads = 0;
  const auto load = [&] {
    TORCH_CHECK(++loads > 1);
    return Records(store);
  };
  internal::PageWriter writer(
      {page, "", std::chrono::milliseconds(1), load, /*has_record_file=*/false});
  writer.start(kTree);
  writer.write_settings({});
  for (; !std::filesystem::exists(page); usleep(1000)) writer.write(nullptr);
  EXPECT_THAT(contents(page), HasSubstr("still going"));
}

TEST(Page, IsRewrittenDuringARun) {
  for (const bool has_file : {true, false}) {
    const std::filesystem::path out = c10::str(::testing::TempDir(), "/live", has_file);
    nn::Linear net = scale_by(2);
    auto run = watch(*net, out,
                     WatchOptions()
                         .record_file(has_file)
                         .page_every(std::chrono::milliseconds(1))
                         .writers(WriterOptions().flush_interval(std::chrono::milliseconds(1))));
    for (const std::string name : {"early", "later"}) {
      while (contents(out / "report.html").find("<td>" + name) == std::string::npos) {
        run.batch().log(name, 1);
        usleep(20000);
      }
    }
    run.batch().log("last", 1);
    run.end();
    EXPECT_THAT(contents(out / "report.html"), HasSubstr("<td>last"));
  }
}

}  // namespace
}  // namespace torchtap
