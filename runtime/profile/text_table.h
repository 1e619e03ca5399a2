// Text for people: tables, amounts, and names that may hold any bytes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace sirocco {

// Valid UTF-8 on one line. Control characters become escapes, such as \n.
std::string Printable(absl::string_view text);

// "1 kernel", "2 kernels".
std::string Count(int64_t number, absl::string_view noun);
// "1.50 MB", for the unit "B".
std::string Amount(double value, absl::string_view unit);
// "model.py:12" for "/src/model.py:12".
absl::string_view WithoutFolder(absl::string_view path);

using Row = std::vector<std::string>;

// `alignment` has an 'l' or an 'r' for each column. Cells are made printable,
// and a column that is empty below its heading is left out.
std::string Table(absl::string_view alignment, std::vector<Row> rows);

}  // namespace sirocco
