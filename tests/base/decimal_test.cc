#include "hbmfit/base/decimal.h"

#include <cmath>
#include <limits>

#include <gtest/gtest.h>

namespace hbmfit {
namespace {

TEST(Decimal, ReadsTheWholeText) {
  EXPECT_EQ(parse_decimal("-1.5"), -1.5);
  EXPECT_EQ(parse_decimal(".1"), 0.1);
  EXPECT_EQ(parse_decimal("9.99999974E-6"), 9.99999974E-6);
  EXPECT_EQ(parse_decimal("5e-324"), std::numeric_limits<double>::denorm_min());
  EXPECT_EQ(parse_decimal("-inf"), -std::numeric_limits<double>::infinity());
  EXPECT_TRUE(std::isnan(parse_decimal("nan").value_or(0)));
}

TEST(Decimal, RefusesAnythingElse) {
  for (const char* const text : {"", "-", " 1", "1 ", "+1", "1,5", "1e", "0x10", "-0X1p3", "1e999"})
    EXPECT_EQ(parse_decimal(text), std::nullopt) << text;
}

}  // namespace
}  // namespace hbmfit
