#pragma once

#include "hbmfit/rewrite/lowered.h"
#include "hbmfit/tensor/sharding.h"

namespace hbmfit {

// Some of a program's arguments, or of its values.
struct Selection {
  std::string name;       // by which a user knows them: "state.params", "%dot.12"
  std::vector<Id> ids{};  // the arguments' numbers, or the values' nodes in Lowered::graph

  friend bool operator==(const Selection&, const Selection&) = default;
};

std::vector<std::string> names_of(std::span<const Selection> selections);

// A sharding for arguments, or a constraint on values.
struct ShardingRule {
  Selection target;
  PartitionSpec spec{};
  // `spec` only lists mesh axes, and each goes on the largest dimension that it divides.
  bool spreads = false;
  bool is_constraint = false;

  friend bool operator==(const ShardingRule&, const ShardingRule&) = default;
};

// Another way to run a program, with no new trace.
struct ProgramChanges {
  std::optional<Mesh> mesh{};  // the program's own axes first
  std::optional<std::int64_t> batch{};
  std::int64_t grad_accum = 1;
  std::vector<Selection> donate{};
  std::vector<ShardingRule> shard{};
  bool may_donate = true;  // whether a search may add to `donate`

  friend bool operator==(const ProgramChanges&, const ProgramChanges&) = default;
};

struct Changed {
  compiler::Graph graph;
  std::vector<std::string> doubts{};  // where the change may not be what a new trace would give
  bool is_guessed = false;            // one of them bears on its memory
};

// Throws Error, naming the option and what stands in its way.
Changed changed(const Lowered& lowered, const ProgramChanges& changes);

// The sizes that `wanted` gives to the program's axes; 1 for those that it leaves out. Axes that
// the program lacks are added. Throws Error.
Mesh mesh_for(const Lowered& lowered, const Mesh& wanted);

// TARGET=SPEC, as --shard takes it. Throws Error.
ShardingRule parse_sharding_rule(const Lowered& lowered, const Mesh& mesh, std::string_view text);

// The changes as the arguments of `hbmfit estimate`. `own` is the mesh where they give none.
std::vector<std::string> as_arguments(const ProgramChanges& changes, const Mesh& own);

// The values that can be constrained and have this name in the source, without its `%`. A function
// that is called twice gives two.
Selection values_called(const compiler::Graph& graph, std::string_view name);

// A bit for each axis of the mesh that some array is stated to be split along.
std::uint32_t used_axes(const compiler::Graph& graph);

// The mesh axes that split each of an array's dimensions.
PartitionSpec partition_spec_of(const compiler::Node& node);

}  // namespace hbmfit
