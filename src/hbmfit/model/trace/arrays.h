#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "hbmfit/model/trace/trace.h"

// Operations on a trace's arrays, after NumPy's. Operands of unlike rank line up at their last
// dimensions, and the wider type wins. A negative dimension counts from the end.
namespace hbmfit::trace {

using Values = std::vector<Value>;

Value parameter(Trace& trace, std::string path, Statement statement, ElementType type, Dims dims,
                Spec spec = {});
Value constant(Trace& trace, double literal, ElementType type);
Value zeros(Trace& trace, ElementType type, Dims dims);
Value iota(Trace& trace, std::int64_t length, ElementType type = s32);

Value apply(Op op, Value x);
Value apply(Op op, Value a, Value b);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator+(Value a, double b);
Value operator*(Value a, double b);
Value operator/(Value a, double b);
Value operator-(double a, Value b);
Value compare(Value a, std::string_view direction, Value b);  // "GE"
Value select(Value condition, Value yes, Value no);
Value cast(Value x, ElementType type);

Value reshape(Value x, Dims dims);
Value expand(Value x, std::int64_t at = -1);  // adds a dimension of 1
Value transpose(Value x, const Dims& order);
Value moved_first(Value x, std::size_t axis);
Value transpose(Value x, std::string_view from, std::string_view to);  // "bthw", "bhtw"
Value broadcast(Value x, Dims dims, Dims kept);
Value broadcast_to(Value x, const Dims& dims);
Value slice(Value x, std::int64_t dimension, std::int64_t start, std::int64_t length);
Value concatenate(const Values& parts, std::int64_t dimension);
Value slice_at(Value x, const Values& starts, Dims dims);
Value update_at(Value x, Value update, const Values& starts);

Value sum(Value x, Dims dimensions);
Value sum(Value x);
Value mean(Value x);
// These keep the last dimension, as 1.
Value row_sum(Value x);
Value row_mean(Value x);
Value row_max(Value x);  // with no gradient
Value row_max_with_gradient(Value x);

// "btd,dhw->bthw"
Value einsum(std::string_view axes, Value a, Value b);
// The same, of queries and keys.
Value attention_scores(std::string_view axes, Value queries, Value keys);
// One `dot` of `a` and `b` in this order, transposed to `result`.
Value dot(Value a, std::string_view a_axes, Value b, std::string_view b_axes,
          std::string_view result);

Value lookup(Value table, Value indices);
Value take(Value rows, Value indices);  // [b, n, w] by [b, m] gives [b, m, w]
Value argsort(Value keys);
Value one_hot(Value indices, std::int64_t classes, ElementType type);

// A sharding constraint. The cotangent gets the same one unless it has its own.
Value place(Value x, Spec spec, const Spec& cotangents = {});

// Adds the value to an Op::barrier, whose results only exist once all its operands do.
Value through_barrier(Id barrier, Value value);

// As `jax.ad_checkpoint.checkpoint_name`.
Value tag(Value x, std::string_view name);

// As `jax.checkpoint`: what `body` adds is computed again in the backward pass.
void checkpoint(Trace& trace, Policy policy, const std::function<void()>& body);

// No gradient passes through it.
Values call_kernel(Kernel kernel, const Values& operands, const std::vector<Shape>& results);

// As `jax.custom_vjp`: `backward` takes `read` and the cotangent of `value`, and gives those of
// `inputs`. If `value` has a gradient of its own, that is added.
Value with_backward(Value value, const Values& inputs, BackwardPass backward, const Values& read);
// The same, with one kernel.
Value with_gradient(Value value, const Values& inputs, Kernel backward, const Values& read);

Value softmax(Value x);
Value log_softmax(Value x);
Value silu(Value x);
Value gelu(Value x);

}  // namespace hbmfit::trace
