#include <random>
#include <string>
#include <vector>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/conv.h>

#include "torchtap/hooks/hooks.h"
#include "torchtap/tests/fuzz/parsers.h"
#include "torchtap/tests/support.h"

namespace torchtap {
namespace {

using Children = std::initializer_list<std::pair<std::string, std::shared_ptr<nn::Module>>>;
std::shared_ptr<Box> box(Children children = {}) { return std::make_shared<Box>(children); }
std::shared_ptr<nn::Module> linear() { return nn::Linear(1, 1).ptr(); }

class Model : public ::testing::Test {
 protected:
  std::vector<std::string> paths(std::string_view sheet, const std::string& tag = "") {
    return select(root_, sheet, SelectOptions().tag(tag)).paths();
  }

  Box root_ = {
      {"0", linear()},
      {"1", box({{"0", nn::Conv2d(1, 1, 1).ptr()}, {"1", nn::ReLU().ptr()}, {"2", linear()}})},
      {"2", linear()}};
};

TEST_F(Model, SheetsMatchByClassNameAndNesting) {
  EXPECT_THAT(paths("Linear"), ElementsAre("0", "1.2", "2"));
  EXPECT_THAT(paths("#root > Linear"), ElementsAre("0", "2"));
  EXPECT_THAT(paths("#1 Linear"), ElementsAre("1.2"));
  EXPECT_THAT(paths("#0"), ElementsAre("0", "1.0"));
  EXPECT_THAT(paths("#1 > *"), ElementsAre("1.0", "1.1", "1.2"));
  EXPECT_THAT(paths("#2, ReLU; Linear, LSTM"), ElementsAre("0", "1.1", "1.2", "2"));
  EXPECT_EQ(paths("*").size(), 7);
}

TEST_F(Model, SheetsTakeTextAsTyped) {
  EXPECT_THAT(paths("\r\n  #1>ReLU ,\r\n\tConv2d : a , b ;\r\n\r\n;"), ElementsAre("1.0", "1.1"));
  EXPECT_THAT(paths("ReLU,"), ElementsAre("1.1"));
}

TEST_F(Model, TagsChooseStatements) {
  const std::string sheet = "ReLU: a, b\nConv2d: b\n#root > #0";
  EXPECT_THAT(paths(sheet, "a"), ElementsAre("0", "1.1"));
  EXPECT_THAT(paths(sheet, "b"), ElementsAre("0", "1.0", "1.1"));
  EXPECT_THAT(paths(sheet, "c"), ElementsAre("0"));
  EXPECT_ERROR(paths("ReLU: stats", "stat"), "serves the tag 'stat'", "'stats'");
}

TEST_F(Model, MatchingNothingIsAnErrorUnlessAllowed) {
  EXPECT_ERROR(paths("Liner"), "'Liner' matches no module", "names are 'Linear'");
  EXPECT_ERROR(paths("Linear\nConv2D"), "names are 'Conv2d'", "line 2, column 1");
  EXPECT_ERROR(paths("LSTM"), "'LSTM' matches no module");
  EXPECT_ERROR(paths("ReLU > Linear"), "not nested that way");
  EXPECT_ERROR(paths("#1.2"), "#a > #b");
  EXPECT_ERROR(paths(" ;\n"), "empty");
  EXPECT_TRUE(select(root_, "Liner", SelectOptions().allow_empty(true)).empty());
  EXPECT_ERROR(select_all(root_).matching("9"), "leaves none of 7");
  EXPECT_TRUE(select_all(root_).allow_empty().matching("9").empty());
}

TEST_F(Model, BadSheetsShowThePosition) {
  EXPECT_ERROR(paths("Linear >"), "expected a class name", "column 9");
  EXPECT_ERROR(paths("torch::nn::Linear"), "without its namespace");
  EXPECT_ERROR(paths("Linear#0"), "expected a space");
  EXPECT_ERROR(paths(std::string(70000, 'a')), "65536 bytes");
  std::string deep;
  for (int i = 0; i < 65; ++i) deep += "* ";
  EXPECT_ERROR(paths(deep), "64 atoms");
}

TEST_F(Model, SelectionsNarrowAndCombine) {
  const Selection all = select_all(root_);
  EXPECT_THAT((all.of_type<nn::ReLU, nn::Conv2dImpl>().paths()), ElementsAre("1.0", "1.1"));
  EXPECT_THAT(all.under("[1]").except_type<nn::Linear>().leaves().paths(),
              ElementsAre("1.0", "1.1"));
  EXPECT_THAT(
      all.where([](auto& path, auto&) { return path.ends_with('2'); }).narrow("#1 *").paths(),
      ElementsAre("1.2"));
  const Selection inner = select_path(root_, "[1][1:]");
  const Selection linears = select(root_, "Linear");
  EXPECT_THAT((linears | inner).paths(), ElementsAre("0", "1.1", "1.2", "2"));
  EXPECT_THAT((linears & inner).paths(), ElementsAre("1.2"));
  EXPECT_THAT((linears - inner).paths(), ElementsAre("0", "2"));
  EXPECT_ERROR(linears | select_all(resolve(root_, "1")), "one root");
  EXPECT_ERROR(all.matching("("), "Bad pattern");
}

TEST(Selection, APatternMatchesTheWholePath) {
  Box root = {{"layers", box({{"1", linear()}, {"10", linear()}})}};
  EXPECT_THAT(select_all(root).matching(R"(layers\.1)").paths(), ElementsAre("layers.1"));
}

TEST(Selection, HoldsASharedModuleOnceByAnyOfItsPaths) {
  nn::Linear shared(1, 1);
  Box root = {{"a", box({{"fc", shared.ptr()}})}, {"b", box({{"fc", shared.ptr()}})}};
  EXPECT_THAT(select(root, "#b Linear").paths(), ElementsAre("b.fc"));
  EXPECT_THAT(select(root, "Linear").under("b").paths(), ElementsAre("b.fc"));
  ActivationCache cache;
  const HookHandle capturing = capture(select(root, "Linear"), cache);
  shared(floats({1}));
  EXPECT_THAT(cache.paths(), ElementsAre("a.fc"));
  EXPECT_EQ(cache.calls("a.fc"), 1);
}

TEST(Selection, CopesWithTenThousandDeeplyNestedModules) {
  Box root;
  for (int chain = 0; chain < 20; ++chain) {
    nn::Module* tip = root.register_module(std::to_string(chain), box()).get();
    for (int depth = 1; depth < 500; ++depth) tip = tip->register_module("m", box()).get();
  }
  std::string sheet;
  for (int i = 0; i < 63; ++i) sheet += "* ";
  EXPECT_EQ(select(root, sheet + "#m").size(), 20 * (500 - 62));
}

TEST(Selection, RefusesCyclesAndExplosions) {
  const auto loop = box();
  loop->register_module("self", loop);
  EXPECT_ERROR(select_all(*loop), "inside itself");
  loop->unregister_module("self");
  auto doubling = box();
  for (int i = 0; i < 40; ++i) doubling = box({{"a", doubling}, {"b", doubling}});
  EXPECT_ERROR(select_all(*doubling), "paths to modules");
}

TEST(Path, ResolvesEverySpelling) {
  const auto leaf = linear();
  Box root = {{"layers", box({{"0", linear()}, {"1", box({{"cls", leaf}, {"a/b(c)", leaf}})}})}};
  for (const char* path : {"layers.1.cls", "[0][-1][0]", " layers [ 1 ] [ 'cls' ] \r\n",
                           "layers[\"1\"].<a/b(c)>", "layers.1.a/b(c)"}) {
    EXPECT_EQ(&resolve(root, path), leaf.get()) << path;
  }
  EXPECT_EQ(&resolve(root, ""), &root);
  EXPECT_EQ(canonical_name(root, "[0][-1]['cls']"), "layers.1.cls");
  EXPECT_EQ((Path("a[-1]") / "" / "['b']" / "[1:]").str(), "a[-1].b[1:]");
  EXPECT_THAT(select_path(root, "layers[-5:1]").paths(), ElementsAre("layers.0"));

  EXPECT_ERROR(resolve(root, "layers.1.cl"), "Box at 'layers.1'", "names are 'cls'", "column 10");
  EXPECT_ERROR(resolve(root, "layers[2]"), "has 2 children");
  EXPECT_ERROR(resolve(root, "fn(0)"), "cannot call anything", "column 3");
  EXPECT_ERROR(resolve(root, "layers."), "expected a name");
  EXPECT_ERROR(resolve(root, "layers[0:1]"), "select_path");
  EXPECT_ERROR(select_path(root, "layers[1:1]"), "is empty");
  EXPECT_ERROR(resolve(root, "[99999999999999999999]"), "64-bit");
}

TEST(Sheets, ASharedModuleMatchesByAnyOfItsPaths) {
  const ModuleTree tree = {
      {{"", "Box", 0, 0}, {"a", "Linear", 0, 1}, {"b", "Linear", 0, 1}, {"c", "Linear", 0, 3}}};
  EXPECT_THAT(Sheet("#b").match_modules(tree), ElementsAre(false, true, true, false));
}

TEST(Parsers, AcceptOrRefuseSeededNoise) {
  const std::vector<std::string> tokens = {"a", "0", "-1", ".", "[", "]", "<", ">",  "'",    "\\",
                                           ":", " ", "#",  "*", ",", ";", "(", "\n", "root", "Box"};
  std::mt19937 random(7);
  int accepted = 0;
  for (int i = 0; i < 20000; ++i) {
    std::string text;
    for (size_t n = random() % 7; n > 0; --n) text += tokens[random() % tokens.size()];
    accepted += check_parsers(text);
  }
  EXPECT_GT(accepted, 2000);
}

}  // namespace
}  // namespace torchtap
