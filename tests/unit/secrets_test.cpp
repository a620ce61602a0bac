// What is masked in a command, and what stays readable.
#include "base/secrets.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "base/text.h"

namespace gpumemtrace {
namespace {

using Command = std::vector<std::string>;

// Each @@ stands for a secret.
const std::vector<Command> commands_with_secrets{
    {"--hf-token", "@@", "--batch", "8"},
    {"--api_key=@@", "train.py"},
    {"-token", "@@"},
    {"--api-keys", "@@", "@@", "--port", "80"},
    {"WANDB_API_KEY=@@", "PGPASSWORD=@@", "AWS_SECRET_ACCESS_KEY=@@", "HF_TOKEN_2=@@"},
    {"db.password=@@", "+logger.apiKey=@@", "--apiKey", "@@", "-Dclient.secret=@@"},
    {"WANDB.API_KEY", "@@", "SOLVER.LR", "0.1"},
    {"--env=HF_TOKEN=@@", "--model_args", "pretrained=gpt2,token=@@,dtype=half"},
    {"sh", "-c", "HF_TOKEN=@@ python train.py 8 --wandb-key @@; export MY_PASS='@@'&&true"},
    {"bash", "-lc", "app '--password=@@' --token \\\n  \"@@\" 8"},
    {"sh", "-c", "sh -c 'HF_TOKEN=@@ python train.py 8'"},
    {"sh", "-c", "curl -H 'Authorization: Bearer @@' -H \"X-Api-Key: @@\" host"},
    {"-H", "Authorization: Basic @@", "--header=Cookie: @@"},
    {"python", "-c", "login(token='@@', x=1); os.environ[\"HF_TOKEN\"] = \"@@\""},
    {"python", "-c", "run(['a', '--token', '@@', '8']); putenv('API_KEY', '@@')"},
    {"--config", R"({"api_key": "@@", "lr": 1, "db": {"password":"@@"}, "Authorization": "@@"})"},
    {"sh", "-c", R"(app "{\"token\": \"@@\", \"lr\": 1}")"},
    {"--config", "lr: 1\npassword: @@\nsteps: 2"},
    {"--db", "postgres://@@@host:5432/db", "redis://a:1,redis://@@@b/0"},
    {"https://host/data?part=1&access_token=@@&rows=2"},
    {"--token_hf", "@@", "--slack_token_prod=@@", "--key_openai", "@@", "--dataset_token", "@@"},
    {"--set", "db.password", "@@", "--user", "me:@@", "-H", "Cookie: @@", "secrets.yaml", "8"},
    {"--basic-auth", "@@", "--db=admin:@@@host/db", "image:1@sha256:ab", "--output_token=@@"},
    {"--token_dropout", "0.1", "--key_dim", "8", "--dataset_key", "text", "--openaikey=@@"},
    {"sh", "-c", "get 'https://host/a?key=@@' 8"},
};

Command with_secret(Command command, const std::string& secret) {
  command.insert(command.begin(), "app");
  for (std::string& word : command) {
    for (size_t at = 0; (at = word.find("@@", at)) != word.npos; at += secret.size())
      word.replace(at, 2, secret);
  }
  return command;
}

std::string text_from(const std::vector<std::string>& pieces) {
  return join(*rc::gen::container<Command>(rc::gen::elementOf(pieces)), "");
}

RC_GTEST_PROP(Secrets, AreMaskedAndNothingElseIs, ()) {
  const std::string secret = "s" + text_from({"a", "Z", "7", "_", "-", ".", "+", "%", "~", "!"});
  for (const Command& command : commands_with_secrets)
    RC_ASSERT(masked_command(with_secret(command, secret)) == with_secret(command, "***"));
}

RC_GTEST_PROP(Secrets, MayHoldAnyLetter, ()) {
  const std::string secret =
      "s" + text_from({"a", " ", "'", "\"", "\\", ",", ";", "&", "=", ")", "$", "/", "@", "\n"});
  for (const Command& command : {Command{"--password", "@@", "8"}, {"--password=@@", "8"}})
    RC_ASSERT(masked_command(with_secret(command, secret)) == with_secret(command, "***"));
  const std::string script = "app --password " + shell_quoted(secret + "END") + " 8";
  const std::string masked = masked_text(script);
  RC_ASSERT(masked.find("END") == masked.npos && masked.ends_with(" 8"));
}

// A baseline's command is masked each time that it is read, and must still match.
RC_GTEST_PROP(Secrets, MaskingTwiceChangesNothing, ()) {
  const Command pieces{"--token", "key", "=", ":", " ", "'", "\"", "\\",  ",", "x",
                       "-c",      "://", "@", "?", "&", "(", ")",  "sig", "/", "Bearer "};
  const Command once = masked_command({"app", text_from(pieces), text_from(pieces)});
  RC_ASSERT(masked_command(once) == once);
}

TEST(Secrets, OfOtherShapes) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"s3://AKIA:ab/c+d@bucket/a", "s3://***@bucket/a"},
      {"https://me:p@ss@host/", "https://***@host/"},
      {"https://host/a?X-Amz-Date=1&X-Amz-Signature=f", "https://host/a?***"},
      {"https://host/a?se=2&sig=f", "https://host/a?***"},
      {"db.password=two words", "db.password=***"},
      {R"({"api_keys": ["a", "b"], "pw": 12, "n": 1})", R"({"api_keys": ***, "pw": ***, "n": 1})"},
      {R"({"secret": "a\"b", "n": 1})", R"({"secret": "***", "n": 1})"},
      {"login('hf_" + std::string(34, 'a') + "')", "login('***')"},
  };
  for (const auto& [word, masked] : cases) EXPECT_EQ(masked_command({"app", word}).back(), masked);
  for (const char* dashed : {"-xY_z", "--x9Yz"})
    EXPECT_EQ(masked_command({"app", "--token", dashed}).back(), "***");
}

TEST(Secrets, OrdinaryArgumentsStay) {
  for (const Command& command : std::vector<Command>{
           {"--max-tokens", "512", "--tokenizer", "gpt2", "--keyframes", "8", "--monkey", "1"},
           {"--eos-token", "</s>", "--experts_per_token=2", "--sort-key", "loss"},
           {"--token-file", "a.txt", "--key-dim", "64", "--num_key_value_heads", "8"},
           {"--use-auth-token", "--batch", "8", "--password-stdin", "x", "--hf-token", "-v"},
           {"--targets", "query", "key", "value", R"(["query","key","value"])"},
           {"get_token.py", "8", "PWD=/home", "HF_TOKEN=", "key::name"},
           {"sh", "-c", "HF_TOKEN= python train.py"},
           {"https://host:80/model@main?rows=2", "tcp://[::1]:80/a@b"},
       }) {
    EXPECT_EQ(masked_command(with_secret(command, "")), with_secret(command, ""));
  }
  EXPECT_EQ(masked_name("decode token=5"), "decode token=5");
}

}  // namespace
}  // namespace gpumemtrace
