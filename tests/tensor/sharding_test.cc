#include "hbmfit/tensor/sharding.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "hbmfit/base/error.h"
#include "hbmfit/tensor/hlo_shape.h"

namespace hbmfit {
namespace {

Mesh xyz() { return {{2, 4, 3}, {"x", "y", "z"}}; }

std::string mesh_or_error(std::string_view text) {
  try {
    return to_string(parse_mesh(text, 8));
  } catch (const Error& error) {
    return error.what();
  }
}

std::string spec_or_error(std::string_view text) {
  try {
    return to_string(parse_partition_spec(text, xyz()), xyz());
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(Mesh, ReadsWhatPeopleTypeAndFrameworksPrint) {
  for (const char* text :
       {"x=2,y=4", " x = 2, y = -1 ", "{'x': 2, 'y': 4}",
        "Mesh('x': 2, 'y': 4, axis_types=(Auto, Auto))", "OrderedDict([('x', 2), ('y', 4)])"}) {
    EXPECT_EQ(mesh_or_error(text), "x=2,y=4") << text;
  }
  for (const char* text : {"2,4", "(2, 4)", "[2,-1]", "2x4"}) {
    EXPECT_EQ(mesh_or_error(text), "2,4") << text;
  }
}

TEST(Mesh, RefusalsGiveTheCause) {
  EXPECT_EQ(mesh_or_error("x=2,x=4"), "column 5: there are two axes named 'x'");
  EXPECT_EQ(mesh_or_error("x=2,4"), "column 6: name every axis, or none");
  EXPECT_EQ(mesh_or_error("2,0"), "column 3: expected a number of at least 1");
  EXPECT_EQ(mesh_or_error("-1,-1"), "only one size may be -1");
  EXPECT_EQ(mesh_or_error("3,-1"),
            "no size fits for -1: the others multiply to 3, which does not divide 8 devices");
  EXPECT_EQ(mesh_or_error("2048,2048"), "past the limit of 1048576 devices");
}

TEST(Spec, ReadsTheSpellingsOfJaxAndPyTorchXla) {
  for (const char* text :
       {"P('x', None, ('y', 'z'))", R"(jax.sharding.PartitionSpec("x", None, ("y", "z"),))",
        "(0, None, (1, 2))", "x,None,(y,z)"}) {
    EXPECT_EQ(spec_or_error(text), "('x', None, ('y', 'z'))") << text;
  }
  EXPECT_EQ(spec_or_error("(x,y),None"), "(('x', 'y'), None)");
  EXPECT_EQ(spec_or_error("PartitionSpec('y',)"), "('y',)");
  EXPECT_EQ(spec_or_error("P()"), "()");
}

TEST(Spec, RefusalsNameTheAxis) {
  EXPECT_EQ(spec_or_error(""), "column 1: it is empty; write () to leave the array whole");
  EXPECT_EQ(spec_or_error("x,w"), "column 3: the mesh has no axis 'w'; it has x, y and z");
  EXPECT_EQ(spec_or_error("y,(x,1)"),
            "column 6: axis 'y' is used twice; an axis can split only one dimension, once");
}

TEST(Sharding, AnUnevenSplitRoundsEveryShardUp) {
  const Sharding sharding = shard(parse_hlo_shape("f32[5,6]"), xyz(), {{1}, {0}});
  EXPECT_EQ(to_string(sharding.shard), "f32[2,3]");
  EXPECT_EQ(sharding.copies, 3);
  EXPECT_EQ(sharding.uneven.at(0).empty_shards, 1);
  EXPECT_EQ(sharding.waste, Bytes{std::int64_t{8 - 5} * 6 * 4});
}

TEST(Sharding, AnAxisThatDoesNotDivideMovesOrGoes) {
  const PartitionSpec even = dividing_spec(parse_hlo_shape("f32[2,1,8]"), xyz(), {{0}, {1, 2}});
  EXPECT_EQ(to_string(even, xyz()), "('x', None, 'y')");
}

RC_GTEST_PROP(Sharding, ShardsCoverTheArrayAndTheOfferedSpecDivides, ()) {
  const auto sizes = [](std::int64_t least, std::int64_t past) {
    return *rc::gen::container<std::vector<std::int64_t>>(3, rc::gen::inRange(least, past));
  };
  const Shape array{.dims = sizes(0, 40)};
  const Mesh mesh{sizes(1, 9)};
  PartitionSpec spec(array.dims.size() + 1);  // the last entry gets the axes that are unused
  for (std::size_t axis = 0; axis < mesh.sizes.size(); ++axis) {
    spec[*rc::gen::element(0, 1, 2, 3)].push_back(axis);
  }
  spec.pop_back();

  const Sharding sharding = shard(array, mesh, spec);
  for (std::size_t i = 0; i < spec.size(); ++i) {
    std::int64_t ways = 1;
    for (const std::size_t axis : spec[i]) ways *= mesh.sizes[axis];
    const std::int64_t spare = sharding.shard.dims[i] * ways - array.dims[i];
    RC_ASSERT(spare >= 0 && spare < ways);
  }
  RC_ASSERT(sharding.shards * sharding.copies == product(mesh.sizes));
  RC_ASSERT(padded_size(sharding.shard) * sharding.shards == padded_size(array) + sharding.waste);
  RC_ASSERT(shard(array, mesh, dividing_spec(array, mesh, spec)).uneven.empty());
}

}  // namespace
}  // namespace hbmfit
