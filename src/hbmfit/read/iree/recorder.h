#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "hbmfit/read/iree/values.h"
#include "hbmfit/read/mlir/locations.h"
#include "hbmfit/read/mlir/symbols.h"

namespace hbmfit::iree {

// Writes down what the operations of the stream dialect do to memory, as the program that
// trace_call describes.
class Recorder {
 public:
  Recorder(const mlir::Document& document, const mlir::Module& module);

  // Gives the operation's results.
  std::vector<Value> record(const mlir::Operation& operation, Frame& frame);

  Id add(std::string_view opcode, const std::vector<Value>& buffers,
         std::string_view attributes = {});
  Id add_input(const Port& input);
  void name_buffer(Value value, std::string_view name);

  Program finish(std::string name, const std::vector<Value>& lasting);

 private:
  Id add(Instruction instruction);
  Value allocate(std::string_view kind, Value size, std::string_view name = {});
  Value import(const mlir::Operation& operation, const Frame& frame);
  std::vector<Value> load_parameters(const mlir::Operation& operation, const Frame& frame);
  void execute(const mlir::Operation& operation, Frame& frame);
  void record_commands(const mlir::Operation& owner, const Frame& frame);
  void dispatch(const mlir::Operation& operation, const Frame& frame);
  void transfer(const mlir::Operation& operation, const Frame& frame);
  void add_view(Value place, const Shape& shape, std::string_view access, std::vector<Id>& views);

  const mlir::Document& document_;
  Program program_;
  mlir::Locations locations_{document_, program_};
  std::vector<Instruction> instructions_;
  std::map<std::string, mlir::Function> kernels_;  // by "executable::function"
  const mlir::Operation* current_ = nullptr;
};

}  // namespace hbmfit::iree
