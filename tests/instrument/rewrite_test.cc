// The instrumenting tool, on text alone.

#include <fstream>
#include <iterator>
#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "torchtap/tests/fuzz/sources.h"

namespace torchtap {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

std::string models() {
  std::ifstream file("tests/instrument/models.h");
  return {std::istreambuf_iterator<char>(file), {}};
}

TEST(Rewrite, InsertsOnTheSameLineAndKeepsMarkAndLineEnds) {
  EXPECT_EQ(instrumented("\xEF\xBB\xBF// A.\r\nT A::forward(T x, int) { return x; }\r\n"),
            "\xEF\xBB\xBF// A.\r\n#include \"torchtap/hooks/instrumented.h\"\r\n"
            "T A::forward(T x, int torchtap_1) { TORCHTAP_ENTER((forward), TORCHTAP_PASS(x), "
            "TORCHTAP_PASS(torchtap_1)) return x; }\r\n");
  EXPECT_EQ(instrumented("int x;", true), "#line 1 \"m.cc\"\nint x;");
}

TEST(Rewrite, ASecondRunChangesOnlyWhatIsOutOfDate) {
  const std::string once = instrumented(models());
  EXPECT_NE(once, models());
  EXPECT_EQ(instrumented(once), once);
  const std::string formatted =
      "#include \"torchtap/hooks/instrumented.h\"\nT A::forward(T x) {\n"
      "  TORCHTAP_ENTER((forward),\n    TORCHTAP_PASS(x))\n}";
  EXPECT_EQ(instrumented(formatted), formatted);
  std::string edited = formatted;
  edited.replace(edited.find("T x"), 3, "T y");
  EXPECT_THAT(instrumented(edited), AllOf(HasSubstr("PASS(y)"), Not(HasSubstr("PASS(x)"))));
  const std::string by_hand = "T A::forward(T x) { TORCHTAP_HOOK_POINT(x); }";
  EXPECT_EQ(instrumented(by_hand), by_hand);
}

TEST(Rewrite, WarnsWithFileAndLineAndLeavesTheText) {
  for (const auto& [text, reason] : std::initializer_list<std::pair<const char*, const char*>>{
           {"T& A::forward(T& x) { return x; }", "reference"},
           {"auto A::forward(T& x) -> const T& { return x; }", "reference"},
           {"T A::forward(T x) && { return x; }", "rvalues"},
           {"T A::forward(T x, ...) { return x; }", "parameter"},
           {"T A::forward(T x) try { return x; } catch (...) {}", "try"},
           {"T A::forward(T x) { co_return x; }", "coroutine"},
           {"T A::forward(T x\n#if B\n, T y\n#endif\n) { return x; }", "preprocessor"},
           {"#define F(T) T forward(T x) { return x; }", "macro"},
           {"T detail::forward(T x) { return x; }", "'detail' is a class"}}) {
    const std::string source = std::string("\n\n") + text;
    const instrument::Rewritten result = instrument::rewrite({{"a/m.cc", source}}, {}, false);
    EXPECT_EQ(result.texts[0], source);
    EXPECT_THAT(result.warnings,
                ElementsAre(AllOf(StartsWith("a/m.cc:3: warning"), HasSubstr(reason))));
  }
  EXPECT_THAT(instrument::rewrite({{"m.h", models()}}, {"encode", "decoed"}, true).warnings,
              ElementsAre(HasSubstr("'decoed'")));
}

TEST(Rewrite, SurvivesDamagedSources) {
  const std::string whole = models();
  std::mt19937 random(0);
  int changed = 0;
  for (int i = 0; i < 1000; ++i) {
    std::string text = whole.substr(random() % whole.size(), 1500);
    for (int edits = 0; edits < 4; ++edits)
      text.replace(random() % (text.size() + 1), random() % 8,
                   whole.substr(random() % whole.size(), random() % 8));
    changed += check_source(text) ? 1 : 0;
  }
  EXPECT_GT(changed, 500);
}

}  // namespace
}  // namespace torchtap
