#include "runtime/profile/text_table.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace sirocco {
namespace {

// Counts each character's first byte.
size_t Width(absl::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

std::string Printable(absl::string_view text) {
  std::string line;
  for (const char c : text) {
    const absl::string_view one(&c, 1);
    absl::StrAppend(&line,
                    absl::ascii_iscntrl(c) ? absl::CHexEscape(one) : one);
  }
  // The round trip puts U+FFFD in place of what is not UTF-8.
  using nlohmann::json;
  return json::parse(
      json(line).dump(-1, ' ', false, json::error_handler_t::replace));
}

std::string Count(int64_t number, absl::string_view noun) {
  return absl::StrCat(number, " ", noun, number == 1 ? "" : "s");
}

std::string Amount(double value, absl::string_view unit) {
  constexpr std::array kPrefixes = {"", "k", "M", "G", "T", "P"};
  size_t prefix = 0;
  for (; value >= 999.5 && prefix + 1 < kPrefixes.size(); ++prefix) {
    value /= 1000;
  }
  return absl::StrFormat("%.3g %s%s", value, kPrefixes[prefix], unit);
}

absl::string_view WithoutFolder(absl::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

std::string Table(absl::string_view alignment, std::vector<Row> rows) {
  std::vector<size_t> widths(alignment.size());
  std::vector<bool> is_used(alignment.size());
  for (Row& row : rows) {
    row.resize(alignment.size());
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], Width(row[i]));
      if (&row != rows.data() && !row[i].empty()) is_used[i] = true;
    }
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      if (!is_used[i]) continue;
      const std::string gap(widths[i] - Width(row[i]), ' ');
      absl::StrAppend(&line, "  ",
                      alignment[i] == 'r' ? gap + row[i] : row[i] + gap);
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

}  // namespace sirocco
